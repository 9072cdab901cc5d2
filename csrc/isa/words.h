// Sixteen lanes of 32 bits, in as many of the including file's `Vector` as that takes. A lane belongs to one output,
// and holds either its sum or a quad: its codes for four neighbouring inputs, a byte each.

constexpr int kParts = kLanes * sizeof(uint32_t) / sizeof(Vector);

struct Words { Vector parts[kParts]; };

template <class Part> FERRULE_INLINE Words by_part(Part part) {
  Words words;
  FERRULE_UNROLL for (int i = 0; i < kParts; i++) words.parts[i] = part(i);
  return words;
}

FERRULE_INLINE Vector load_vector(const void* from) {
  Vector vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

FERRULE_INLINE Words load_words(const void* from) {
  return by_part([&](int i) { return load_vector(static_cast<const char*>(from) + i * sizeof(Vector)); });
}

// Four bytes from memory, in every lane.
FERRULE_INLINE Vector repeated(const void* from) {
  uint32_t word;
  __builtin_memcpy(&word, from, sizeof word);
  return Vector{} + word;
}

// Left to themselves, compilers reorder integer additions and spill the sums, or load the same codes again for each row.
FERRULE_INLINE Vector in_register(Vector vector) {
#if defined(__AVX2__) && !defined(FERRULE_COMPACT)
  asm("" : "+v"(vector));
#endif
  return vector;
}

constexpr uint32_t in_each_byte(uint32_t bits) { return bits * 0x01010101; }

// The `width` bits of each byte that start at bit `from`, moved to start at bit `to`.
FERRULE_INLINE Words bit_field(const Words& words, int from, int width, int to = 0) {
  const uint32_t mask = in_each_byte(((1 << width) - 1) << to);
  return by_part([&](int i) { return (from >= to ? words.parts[i] >> (from - to) : words.parts[i] << (to - from)) & mask; });
}

FERRULE_INLINE Words operator|(const Words& a, const Words& b) { return by_part([&](int i) { return a.parts[i] | b.parts[i]; }); }

// Codes of 8 bits stand 128 above their weights. These are the weights themselves, as signed bytes.
FERRULE_INLINE Words centered(const Words& codes) { return by_part([&](int i) { return codes.parts[i] ^ in_each_byte(0x80); }); }
