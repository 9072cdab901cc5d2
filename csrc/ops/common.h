// Helpers shared by the kernels. Every header in ops/ and formats/ is included by a file in isa/, inside its
// namespace and after it has defined Floats, Pairs, Words, CodeTile and kTileRows.
//
// A row's result must not depend on its neighbours: every sum here runs in one fixed order,
// whatever the tile that it is part of, and tails go through the same code as full vectors.

constexpr float kInfinity = __builtin_inff();
constexpr int kIntoL2 = 2;  // __builtin_prefetch's word for it

template <int N> struct Count { static constexpr int value = N; };

inline int least(int a, int b) { return a < b ? a : b; }
inline int greatest(int a, int b) { return a > b ? a : b; }

// Loads up to 16 values; missing lanes hold `filler`.
inline Floats load_some(const float* from, int count, float filler = 0) {
  if (count >= kLanes) return load(from);
  float lanes[kLanes];
  for (int i = 0; i < kLanes; i++) lanes[i] = i < count ? from[i] : filler;
  return load(lanes);
}

inline void store_some(float* to, int count, Floats values) {
  if (count >= kLanes) return store(to, values);
  float lanes[kLanes];
  store(lanes, values);
  for (int i = 0; i < count; i++) to[i] = lanes[i];
}

template <int Distance = kLanes / 2, class Combine> FERRULE_INLINE float reduce(Floats values, Combine combine) {
  values = combine(values, exchanged<Distance>(values));
  if constexpr (Distance > 1) return reduce<Distance / 2>(values, combine);
  float lanes[kLanes];
  store(lanes, values);
  return lanes[0];
}
FERRULE_INLINE float sum_of(Floats values) { return reduce(values, [](Floats a, Floats b) { return a + b; }); }
FERRULE_INLINE float max_of(Floats values) { return reduce(values, [](Floats a, Floats b) { return max(a, b); }); }
FERRULE_INLINE Floats magnitude(Floats values) { return max(values, splat(0) - values); }

#ifdef FERRULE_VNNI
constexpr float kByteDotFactor = 1;
#else
// Adds four products of unsigned bytes and signed ones to each lane, times this factor.
constexpr float kByteDotFactor = 256;
FERRULE_INLINE Vector dot_bytes(Vector sums, Vector unsigned_bytes, Vector signed_bytes) {
  sums = dot_shorts(sums, unsigned_bytes & 0x00ff00ffu, signed_bytes << 8 & 0xff00ff00u);
  return dot_shorts(sums, unsigned_bytes >> 8 & 0x00ff00ffu, signed_bytes & 0xff00ff00u);
}
#endif

// Exactly 0 below -60, so that masked terms add nothing and no product is subnormal.
FERRULE_INLINE Floats exponential(Floats x) {
  const Floats clamped = min(max(x, splat(-61.f)), splat(80.f));
  const Floats twos = nearest(clamped * splat(1.44269504f));
  const Floats rest = fma(twos, splat(2.12194440e-4f), fma(twos, splat(-0.693359375f), clamped));
  constexpr float kTaylor[] = {1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f};
  Floats series = splat(1.f / 720);
  FERRULE_UNROLL for (float term : kTaylor) series = fma(series, rest, splat(term));
  return zero_unless_above(x, splat(-60.f), times_power_of_two(series, twos));
}

FERRULE_INLINE void prefetch(const void* start, size_t bytes) {
  for (size_t i = 0; i < bytes; i += 64) __builtin_prefetch(static_cast<const char*>(start) + i);
}

template <int Rows = kTileRows, class Body> FERRULE_INLINE void with_height(int rows, int first, Body& body) {
  if (rows == Rows) body(Count<Rows>{}, first);
  else if constexpr (Rows > 1) with_height<Rows - 1>(rows, first, body);
}

// Calls body(Count<height>, first row) over tiles of nearly equal height.
template <int Most = kTileRows, class Body> FERRULE_INLINE void for_tiles(int rows, Body body) {
  for (int first = 0; first < rows;) {
    const int left = rows - first;
    const int height = left >= 2 * Most ? Most : left > Most ? (left + 1) / 2 : left;
    with_height<Most>(height, first, body);
    first += height;
  }
}

template <class Sum, int Rows, int Width, class Visit> FERRULE_INLINE void for_sums(Sum (&sums)[Rows][Width], Visit visit) {
  FERRULE_UNROLL for (int r = 0; r < Rows; r++) FERRULE_UNROLL for (int c = 0; c < Width; c++) visit(sums[r][c], r, c);
}

// out[row][16] (+)= sum over i of in[row][i] * panel[i][16]
template <int Rows, bool Accumulate, class Item>
FERRULE_INLINE void dense_tile(const float* in, size_t in_stride, const Item* panel, int depth, float* out,
                               size_t out_stride) {
  Floats sums[Rows];
  FERRULE_UNROLL for (int r = 0; r < Rows; r++) sums[r] = Accumulate ? load(out + r * out_stride) : splat(0);
  _Pragma("GCC unroll 2") for (int i = 0; i < depth; i++) {
    const Floats column = load(panel + i * kLanes);
    FERRULE_UNROLL for (int r = 0; r < Rows; r++) sums[r] = fma(splat(in[r * in_stride + i]), column, sums[r]);
  }
  FERRULE_UNROLL for (int r = 0; r < Rows; r++) store(out + r * out_stride, sums[r]);
}
