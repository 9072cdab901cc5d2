// The block types of GGUF files. Packing only moves their codes and scales, so every weight keeps its value.
// Beside what grouped.h asks for, a type has its block as the file keeps it, `Stored`, and
//
//   read(stored, lane, header, codes)   puts one output's scales into the header, and its codes in the order of the inputs

// 2 * Count codes, of which the first half are the bytes' low 4 bits.
template <int Count> inline void split_nibbles(const uint8_t* __restrict bytes, uint8_t* __restrict codes) {
  for (int i = 0; i < Count; i++) codes[i] = bytes[i] & 15, codes[Count + i] = bytes[i] >> 4;
}

// Bit i of these 4 bytes is the fifth bit of code i.
inline void add_fifth_bits(const uint8_t* __restrict bits, uint8_t* __restrict codes) {
  for (int q = 0; q < 8; q++) {
    uint32_t quad;
    __builtin_memcpy(&quad, codes + 4 * q, sizeof quad);
    quad |= ((bits[q / 2] >> q % 2 * 4 & 15) * 0x204081u & in_each_byte(1)) << 4;  // the product spreads 4 bits over 4 bytes
    __builtin_memcpy(codes + 4 * q, &quad, sizeof quad);
  }
}

template <int Bits, int Zero, int Inputs = 32> struct Scaled {
  static constexpr int kBits = Bits, kZero = Zero, kInputs = Inputs, kGroups = 1;
  struct Header { Half scales[kLanes]; };
  FERRULE_INLINE static Floats scale(const Header& header, int) { return load(header.scales); }
};

template <int Bits> struct Shifted {
  static constexpr int kBits = Bits, kZero = 0, kInputs = 32, kGroups = 1;
  struct Header { Half scales[kLanes], minima[kLanes]; };
  FERRULE_INLINE static Floats scale(const Header& header, int) { return load(header.scales); }
  FERRULE_INLINE static Floats minimum(const Header& header, int) { return load(header.minima); }
};

struct Q8_0 : Scaled<8, 128> {
  struct Stored { Half scale; int8_t weights[32]; };
  static void read(const Stored& stored, int lane, Header& header, uint8_t* codes) {
    header.scales[lane] = stored.scale;
    for (int i = 0; i < 32; i++) codes[i] = uint8_t(stored.weights[i] + kZero);
  }
};

template <int Zero> struct Nibbles : Scaled<4, Zero> {
  struct Stored { Half scale; uint8_t low[16]; };
  static void read(const Stored& stored, int lane, typename Nibbles::Header& header, uint8_t* codes) {
    header.scales[lane] = stored.scale;
    split_nibbles<16>(stored.low, codes);
  }
};

using Q4_0 = Nibbles<8>;

struct IQ4_NL : Nibbles<128> {
  static constexpr uint8_t kLevels[16] = {1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241};
};

// Floats of 4 bits, whose scale is a power of two. Here that has 2 bytes and not 1, which adds 6% to the size.
struct MXFP4 {
  static constexpr int kBits = 4, kZero = 128, kInputs = 32, kGroups = 1;
  static constexpr uint8_t kLevels[16] = {128, 129, 130, 131, 132, 134, 136, 140, 128, 127, 126, 125, 124, 122, 120, 116};  // in halves
  struct Header { BFloat16 scales[kLanes]; };
  struct Stored { uint8_t exponent, low[16]; };

  FERRULE_INLINE static Floats scale(const Header& header, int) { return load(header.scales); }

  // Half of 2 ^ (exponent - 127). The two least are subnormal, and the greatest exponent stands for NaN.
  static void read(const Stored& stored, int lane, Header& header, uint8_t* codes) {
    const int exponent = stored.exponent;
    header.scales[lane].bits = uint16_t(exponent == 255 ? 0x7fc0 : exponent < 2 ? 0x20 << exponent : (exponent - 1) << 7);
    split_nibbles<16>(stored.low, codes);
  }
};

struct Q5_0 : Scaled<5, 16> {
  struct Stored { Half scale; uint8_t high[4], low[16]; };
  static void read(const Stored& stored, int lane, Header& header, uint8_t* codes) {
    header.scales[lane] = stored.scale;
    split_nibbles<16>(stored.low, codes);
    add_fifth_bits(stored.high, codes);
  }
};

struct Q4_1 : Shifted<4> {
  struct Stored { Half scale, minimum; uint8_t low[16]; };
  static void read(const Stored& stored, int lane, Header& header, uint8_t* codes) {
    header.scales[lane] = stored.scale, header.minima[lane] = stored.minimum;
    split_nibbles<16>(stored.low, codes);
  }
};

struct Q5_1 : Shifted<5> {
  struct Stored { Half scale, minimum; uint8_t high[4], low[16]; };
  static void read(const Stored& stored, int lane, Header& header, uint8_t* codes) {
    header.scales[lane] = stored.scale, header.minima[lane] = stored.minimum;
    split_nibbles<16>(stored.low, codes);
    add_fifth_bits(stored.high, codes);
  }
};

// Eight groups, whose scales and minima are 6-bit multiples of two units. Here each multiple has a byte, which adds 3% to the size.
template <int Bits> struct ShiftedK {
  static constexpr int kBits = Bits, kZero = 0, kInputs = 32, kGroups = 8;
  struct Header { Half scale_units[kLanes], minimum_units[kLanes]; int8_t scales[kGroups][kLanes], minima[kGroups][kLanes]; };
  struct StoredScales { Half scale_unit, minimum_unit; uint8_t multiples[12]; };

  FERRULE_INLINE static Floats scale(const Header& header, int group) { return load(header.scale_units) * load(header.scales[group]); }
  FERRULE_INLINE static Floats minimum(const Header& header, int group) { return load(header.minimum_units) * load(header.minima[group]); }

  // Bytes 0 to 3 hold the first four scales, and 4 to 7 their minima. Their top 2 bits, and bytes 8 to 11, hold the other four.
  static void read_scales(const StoredScales& stored, int lane, Header& header) {
    header.scale_units[lane] = stored.scale_unit, header.minimum_units[lane] = stored.minimum_unit;
    for (int g = 0; g < 4; g++) {
      const int scale = stored.multiples[g], minimum = stored.multiples[4 + g], rest = stored.multiples[8 + g];
      header.scales[g][lane] = int8_t(scale & 63);
      header.minima[g][lane] = int8_t(-(minimum & 63));
      header.scales[4 + g][lane] = int8_t(scale >> 6 << 4 | (rest & 15));
      header.minima[4 + g][lane] = int8_t(-(minimum >> 6 << 4 | rest >> 4));
    }
  }
};

struct Q4_K : ShiftedK<4> {
  struct Stored { StoredScales scales; uint8_t low[4][32]; };
  static void read(const Stored& stored, int lane, Header& header, uint8_t* codes) {
    read_scales(stored.scales, lane, header);
    for (int pair = 0; pair < 4; pair++) split_nibbles<32>(stored.low[pair], codes + 64 * pair);
  }
};

struct Q5_K : ShiftedK<5> {
  struct Stored { StoredScales scales; uint8_t high[32], low[4][32]; };
  static void read(const Stored& stored, int lane, Header& header, uint8_t* __restrict codes) {
    read_scales(stored.scales, lane, header);
    for (int pair = 0; pair < 4; pair++) split_nibbles<32>(stored.low[pair], codes + 64 * pair);
    for (int g = 0; g < kGroups; g++)
      for (int i = 0; i < 32; i++) codes[32 * g + i] |= uint8_t((stored.high[i] >> g & 1) << 4);
  }
};

// Groups whose scales are signed multiples of one unit. Here each multiple has a byte.
template <int Bits, int Zero, int Inputs> struct ScaledK {
  static constexpr int kBits = Bits, kZero = Zero, kInputs = Inputs, kGroups = 256 / Inputs;
  struct Header { Half units[kLanes]; int8_t scales[kGroups][kLanes]; };

  FERRULE_INLINE static Floats scale(const Header& header, int group) { return load(header.units) * load(header.scales[group]); }
};

struct Q6_K : ScaledK<6, 32, 16> {
  struct Stored { uint8_t low[2][64], high[2][32]; int8_t scales[kGroups]; Half unit; };

  static void read(const Stored& stored, int lane, Header& header, uint8_t* __restrict codes) {
    header.units[lane] = stored.unit;
    for (int g = 0; g < kGroups; g++) header.scales[g][lane] = stored.scales[g];
    for (int half = 0; half < 2; half++, codes += 128) {
      split_nibbles<64>(stored.low[half], codes);
      for (int run = 0; run < 4; run++)
        for (int i = 0; i < 32; i++) codes[32 * run + i] |= uint8_t((stored.high[half][i] >> 2 * run & 3) << 4);
    }
  }
};

struct IQ4_XS : ScaledK<4, 128, 32> {
  static constexpr const uint8_t (&kLevels)[16] = IQ4_NL::kLevels;
  struct Stored { Half unit; uint16_t high_scales; uint8_t low_scales[4], low[kGroups][16]; };

  static void read(const Stored& stored, int lane, Header& header, uint8_t* __restrict codes) {
    header.units[lane] = stored.unit;
    for (int g = 0; g < kGroups; g++) {
      header.scales[g][lane] = int8_t(((stored.low_scales[g / 2] >> g % 2 * 4 & 15) | (stored.high_scales >> 2 * g & 3) << 4) - 32);
      split_nibbles<16>(stored.low[g], codes + 32 * g);
    }
  }
};

// 256 codes of 2 bits. Each 32 bytes hold four runs of 32 codes, from the low bits up.
inline void split_crumbs(const uint8_t (&bytes)[2][32], uint8_t* __restrict codes) {
  for (int run = 0; run < 8; run++)
    for (int i = 0; i < 32; i++) codes[32 * run + i] = bytes[run / 4][i] >> run % 4 * 2 & 3;
}

struct Q3_K : ScaledK<3, 4, 16> {
  struct Header : ScaledK::Header { uint32_t high[kGroups / 2][kLanes]; };  // a line has the third bits of eight quads
  struct Stored { uint8_t high[32], low[2][32], low_scales[8], high_scales[4]; Half unit; };

  FERRULE_INLINE static Words third_bits(const Header& header, int group, int q) {
    const Words line = load_words(header.high[group / 2]);
    return bit_field(by_part([&](int i) { return line.parts[i] >> group % 2 * 4; }), q, 1, 2);
  }

  static void read(const Stored& stored, int lane, Header& header, uint8_t* __restrict codes) {
    header.units[lane] = stored.unit;
    for (int g = 0; g < kGroups; g++)
      header.scales[g][lane] = int8_t(((stored.low_scales[g % 8] >> g / 8 * 4 & 15) | (stored.high_scales[g % 4] >> g / 4 * 2 & 3) << 4) - 32);
    split_crumbs(stored.low, codes);
    uint32_t quads[8];
    __builtin_memcpy(quads, stored.high, sizeof quads);
    for (int run = 0; run < 8; run++) {
      header.high[run][lane] = 0;
      for (int q = 0; q < 8; q++) header.high[run][lane] |= (quads[q] >> run & in_each_byte(1)) << q;
    }
  }
};

// Scales and minima are 4-bit multiples of two units. A byte for each would add a fifth to the size, so a lane has eight.
struct Q2_K {
  static constexpr int kBits = 2, kZero = 0, kInputs = 16, kGroups = 16;
  struct Header { Half scale_units[kLanes], minimum_units[kLanes]; uint32_t multiples[kGroups / 4][kLanes]; };
  struct Stored { uint8_t multiples[kGroups], low[2][32]; Half scale_unit, minimum_unit; };

  FERRULE_INLINE static Floats multiple(const Header& header, int group, int shift) {
    const Words line = load_words(header.multiples[group / 4]);
    return to_floats(by_part([&](int i) { return line.parts[i] >> (group % 4 * 8 + shift) & 15; }));
  }
  FERRULE_INLINE static Floats scale(const Header& header, int group) { return load(header.scale_units) * multiple(header, group, 0); }
  FERRULE_INLINE static Floats minimum(const Header& header, int group) { return load(header.minimum_units) * multiple(header, group, 4); }

  static void read(const Stored& stored, int lane, Header& header, uint8_t* __restrict codes) {
    header.scale_units[lane] = stored.scale_unit;
    header.minimum_units[lane].bits = stored.minimum_unit.bits ^ 0x8000;  // a minimum is subtracted
    for (int i = 0; i < kGroups / 4; i++) __builtin_memcpy(&header.multiples[i][lane], stored.multiples + 4 * i, 4);
    split_crumbs(stored.low, codes);
  }
};

template <class Type, Dtype Name> struct AsStored : Grouped<Type> {
  using Base = Grouped<Type>;
  using Span = typename Base::Span;
  using Stored = typename Type::Stored;
  using Base::kInputs, Base::kSpan;

  static int source_inputs(Dtype source, size_t row_bytes) {
    return source == Name && row_bytes % sizeof(Stored) == 0 ? int(row_bytes / sizeof(Stored)) * kSpan : 0;
  }

  static bool pack_panel(const char* source, Dtype, int rows, int inputs, char* panel) {
    const int spans = inputs / kSpan;
    if (rows < kLanes) __builtin_memset(panel, 0, Base::panel_bytes(inputs));
    Floats poison = splat(0);  // NaN once a scale is not finite
    for (int s = 0; s < spans; s++) {
      Span& span = reinterpret_cast<Span*>(panel)[s];
      for (int lane = 0; lane < rows; lane++) {
        Stored stored;
        uint8_t codes[kSpan];
        __builtin_memcpy(&stored, source + (size_t(lane) * spans + s) * sizeof stored, sizeof stored);
        Type::read(stored, lane, span.header, codes);
        for (int g = 0; g < Type::kGroups; g++) span.groups[g].write(lane, codes + g * kInputs);
      }
      poison = poison + Type::scale(span.header, 0) * splat(0);
      if constexpr (Base::kHasMinimum) poison = poison + Type::minimum(span.header, 0) * splat(0);
    }
    return sum_of(poison) == 0;
  }

  static void unpack_row(const char* panel, int lane, int inputs, float* out) {
    for (int s = 0; s < inputs / kSpan; s++) Base::unpack_span(reinterpret_cast<const Span*>(panel)[s], lane, out + s * kSpan);
  }

  static void prepare_row(const Block& block, int row, int inputs) {
    const float* in = block.floats + row * block.stride;
    for (int g = 0; g < inputs / kInputs; g++) {
      Floats values[kInputs / kLanes];
      FERRULE_UNROLL for (int i = 0; i < kInputs / kLanes; i++) values[i] = load(in + g * kInputs + i * kLanes);
      Base::prepare_group(values, peak_of(values), block, row, g);
    }
  }
};
