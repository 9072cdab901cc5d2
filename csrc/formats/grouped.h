// Whole-number weights in groups with a scale each, times activations of 8 bits that have a scale for each group too.
// A group's sum is an exact integer, and groups are added as floats, in order: a row has the same bits in any tile.
//
// A weight is scale * (code - kZero), plus a minimum in some types. A Type says how its codes and scales are kept:
//
//   kBits, kZero, kInputs, kGroups   bits in a code; the code of 0; inputs in a group; groups that share a Header
//   Header                           the scales of 16 outputs
//   scale(header, group)             and minimum(header, group), if it has one
//   kLevels                          if present, the code of 8 bits that each stored code stands for
//   third_bits(header, group, quad)  for codes of 3 bits, whose top bits fill no whole line in one group

// Weights are asked for this far ahead, shared among the panels that are read side by side. L2 can wait for more lines than L1.
constexpr size_t kBytesAhead = 8448;

// Zen 1 follows the panels by itself, and reads them a quarter slower when it is asked for lines further on.
FERRULE_INLINE size_t bytes_ahead() {
#ifdef __x86_64__
  if (__builtin_cpu_is("znver1")) return 0;
#endif
  return kBytesAhead;
}

// One row's activations for one group.
template <int Inputs> struct InputGroup {
  int8_t steps[Inputs];
  float scale;
  int32_t start;  // -kZero times the sum of the steps: a sum that starts here has the zero taken off
  float sum;      // of the activations, which a minimum multiplies
};

struct Rounding { float scale, sum; };  // the sum is of the steps

template <int Size> FERRULE_INLINE float peak_of(const Floats (&values)[Size]) {
  Floats peaks = splat(1e-30f);
  FERRULE_UNROLL for (const Floats& each : values) peaks = max(magnitude(each), peaks);
  return max_of(peaks);
}

// `peak` becomes 127 steps. The scale is NaN if a value is not finite.
template <int Size> FERRULE_INLINE Rounding round_inputs(const Floats (&values)[Size], float peak, int8_t* to) {
  const Floats inverse = splat(127 / peak);
  Floats sums = splat(0);
  FERRULE_UNROLL for (int i = 0; i < Size; i++) {
    const Floats steps = nearest(values[i] * inverse);
    store(to + i * kLanes, steps);
    sums = sums + steps;
  }
  const float sum = sum_of(sums);
  return sum == sum ? Rounding{peak * (1.f / 127), sum} : Rounding{sum, 0};
}

// One group's codes for 16 outputs. Below 8 bits, a line has the low 4 bits of two quads, and a last line has all the high bits.
template <int Bits, int Inputs> struct Codes {
  static constexpr int kQuads = Inputs / 4, kHighBits = Bits % 4;
  uint32_t lines[kQuads * Bits / 8][kLanes];

  void write(int lane, const uint8_t* codes) {
    uint32_t quads[kQuads], high = 0;
    __builtin_memcpy(quads, codes, sizeof quads);
    for (int q = 0; q < kQuads; q++) {
      if (Bits == 8) lines[q][lane] = quads[q];
      else if (q % 2) lines[q / 2][lane] = (quads[q - 1] & in_each_byte(15)) | (quads[q] & in_each_byte(15)) << 4;
      high |= (quads[q] >> 4 & in_each_byte(15)) << q * kHighBits;
    }
    if constexpr (kHighBits > 0) lines[kQuads / 2][lane] = high;
  }

  FERRULE_INLINE Words quad(int q) const {
    if constexpr (Bits == 8) return load_words(lines[q]);
    const Words low = bit_field(load_words(lines[q / 2]), q % 2 * 4, 4);
    if constexpr (kHighBits > 0) return low | bit_field(load_words(lines[kQuads / 2]), q * kHighBits, kHighBits, 4);
    return low;
  }
};

// One line has all four quads. Of a code of 3 bits, it has the low two.
template <int Bits, int Inputs> requires(Bits < 4 && Inputs == 16) struct Codes<Bits, Inputs> {
  uint32_t line[kLanes];

  void write(int lane, const uint8_t* codes) {
    uint32_t quads[4];
    __builtin_memcpy(quads, codes, sizeof quads);
    line[lane] = 0;
    for (int q = 0; q < 4; q++) line[lane] |= (quads[q] & in_each_byte(3)) << 2 * q;
  }

  FERRULE_INLINE Words quad(int q) const { return bit_field(load_words(line), 2 * q, 2); }
};

// Calls body(Count<height>, first row) over tiles of the greatest height, and then of powers of two.
template <int Height, class Body> FERRULE_INLINE void for_falling_tiles(int first, int rows, Body body) {
  _Pragma("GCC unroll 1") for (; first + Height <= rows; first += Height) body(Count<Height>{}, first);
  if constexpr (Height > 1) for_falling_tiles<(Height > 2 ? 1 << (31 - __builtin_clz(Height - 1)) : 1)>(first, rows, body);
}

template <class Type> constexpr bool kHasLevels = requires { Type::kLevels; };

template <class Type, class Tile = CodeTile<kHasLevels<Type> ? 8 : Type::kBits, Type::kInputs / 4>, class Input = InputGroup<Type::kInputs>>
struct Grouped {
  static constexpr int kInputs = Type::kInputs, kQuads = kInputs / 4, kSpan = kInputs * Type::kGroups;
  static constexpr bool kHasMinimum = requires { Type::minimum; };

  // A panel is a run of these.
  struct Span {
    typename Type::Header header;
    Codes<Type::kBits, kInputs> groups[Type::kGroups];
  };
  static constexpr size_t kGroupBytes = sizeof(Span) / Type::kGroups;

  static size_t panel_bytes(int inputs) { return ceil_div(inputs, kSpan) * sizeof(Span); }

  FERRULE_INLINE static Words quad(const Span& span, int group, int q) {
    const Words stored = span.groups[group].quad(q);
    if constexpr (kHasLevels<Type>) return by_part([&](int i) { return look_up(Type::kLevels, stored.parts[i]); });
    if constexpr (Type::kBits == 3) return stored | Type::third_bits(span.header, group, q);
    return stored;
  }

  // The kSpan weights of one output.
  static void unpack_span(const Span& span, int lane, float* out) {
    for (int g = 0; g < Type::kGroups; g++) {
      float scales[kLanes], minima[kLanes] = {};
      store(scales, Type::scale(span.header, g));
      if constexpr (kHasMinimum) store(minima, Type::minimum(span.header, g));
      for (int q = 0; q < kQuads; q++) {
        const Words codes = quad(span, g, q);
        const uint8_t* own = reinterpret_cast<const uint8_t*>(&codes) + 4 * lane;
        for (int i = 0; i < 4; i++) *out++ = scales[lane] * float(own[i] - Type::kZero) + minima[lane];
      }
    }
  }

  // A prepared block is Input [group][row].
  static Input* inputs_of(const Block& block) { return static_cast<Input*>(block.prepared); }
  static size_t prepared_bytes(int rows, int inputs) { return size_t(rows) * ceil_div(inputs, kInputs) * sizeof(Input); }
  static float row_scale(const Block&, int) { return 1; }

  FERRULE_INLINE static void prepare_group(const Floats (&values)[kInputs / kLanes], float peak, const Block& block, int row, int group) {
    Input& to = inputs_of(block)[group * block.rows + row];
    const Rounding rounding = round_inputs(values, peak, to.steps);
    to.scale = rounding.scale;
    to.start = -Type::kZero * int32_t(rounding.sum);
    if constexpr (kHasMinimum) to.sum = rounding.sum * rounding.scale;
  }

  struct Scales { Floats scale, minimum; };

  FERRULE_INLINE static Scales scales_of(const Span& span, int group) {
    if constexpr (kHasMinimum) return {Type::scale(span.header, group), Type::minimum(span.header, group)};
    return {Type::scale(span.header, group), splat(0)};
  }

  FERRULE_INLINE static Floats add_group(Floats total, const Words& sums, const Scales& scales, const Input& in) {
    total = fma(to_floats(sums), scales.scale * splat(in.scale), total);
    return kHasMinimum ? fma(scales.minimum, splat(in.sum), total) : total;
  }

  // `totals` is [row][16]. A group's worth of bytes at `upcoming` is fetched, a little with each quad: all at once would stall the sums.
  FERRULE_INLINE static void multiply_group(const Span& span, int group, const char* upcoming, const Input* in, int rows, float* totals) {
    const auto fetch = [&](int q) FERRULE_ALWAYS_INLINE {
      constexpr int kLines = ceil_div(kGroupBytes, 64);
      FERRULE_UNROLL for (int line = q * kLines / kQuads; line < (q + 1) * kLines / kQuads; line++) __builtin_prefetch(upcoming + 64 * line, 0, kIntoL2);
    };
    Words codes[kQuads];
    const Tile tile = [&]() FERRULE_ALWAYS_INLINE {
      if constexpr (requires { Tile::stored; }) {
        return Tile{span.groups[group]};
      } else {
        FERRULE_UNROLL for (int q = 0; q < kQuads; q++) codes[q] = quad(span, group, q);
        return Tile(codes, rows);
      }
    }();
    const Scales scales = scales_of(span, group);
    for_falling_tiles<Tile::kMostRows>(0, rows, [&](auto height, int first) FERRULE_ALWAYS_INLINE {
      const Input* own = in + first;
      float* own_totals = totals + first * kLanes;
      tile.template multiply<height.value>(own, fetch, [&](int r, const Words& sums) FERRULE_ALWAYS_INLINE {
        store(own_totals + r * kLanes, add_group(load(own_totals + r * kLanes), sums, scales, own[r]));
      });
    });
  }

#ifdef FERRULE_WIDE_TILE
  // A few rows by whole panels, with the totals in registers: each load feeds several products, and nothing is stored on the way.
  // With each quad, the lines at `ahead` are fetched, and that moves on by `step`.
  template <int Rows, class Emit>
  FERRULE_INLINE static void multiply_tile(const char* const* panels, int groups, const Input* in, int rows, size_t& ahead, size_t step, Emit emit) {
    Floats own_totals[Rows][kWidePanels] = {};
    _Pragma("GCC unroll 1") for (unsigned g = 0; g < unsigned(groups); g++, in += rows) {
      const auto span = [&](int p) -> const Span& { return reinterpret_cast<const Span*>(panels[p])[g / Type::kGroups]; };
      Vector sums[Rows][kWidePanels];
      for_sums(sums, [&](Vector& sum, int r, int) { sum = repeated(&in[r].start); });
      FERRULE_UNROLL for (int q = 0; q < kQuads; q++, ahead += step) {
        Vector codes[kWidePanels];
        FERRULE_UNROLL for (int p = 0; p < kWidePanels; p++) {
          __builtin_prefetch(panels[p] + ahead, 0, kIntoL2);
          codes[p] = in_register(quad(span(p), g % Type::kGroups, q).parts[0]);
        }
        FERRULE_UNROLL for (int r = 0; r < Rows; r++) {
          const Vector steps = in_register(repeated(in[r].steps + 4 * q));
          FERRULE_UNROLL for (int p = 0; p < kWidePanels; p++) sums[r][p] = dot_bytes(sums[r][p], codes[p], steps);
        }
      }
      for_sums(own_totals, [&](Floats& total, int r, int p) FERRULE_ALWAYS_INLINE {
        total = add_group(total, {{sums[r][p]}}, scales_of(span(p), g % Type::kGroups), in[r]);
      });
    }
    for_sums(own_totals, emit);
  }

  // The first tile reads all of the panels. So if there are more, they share the fetching of the panels that come next.
  static void multiply_wide(const Matrix& matrix, const int* chosen, const Block& block, const Destination& to) {
    constexpr int kRows = 6;
    const int rows = block.rows, groups = ceil_div(matrix.inputs, kInputs);
    const char* const panels[kWidePanels] = {panel_of(matrix, chosen[0]), panel_of(matrix, chosen[1])};
    const PanelWriter writers[kWidePanels] = {{matrix, chosen[0], to}, {matrix, chosen[1], to}};
    const size_t step = ceil_div(kGroupBytes, kQuads * ceil_div(rows, kRows));
    size_t ahead = rows <= kRows ? kBytesAhead * 3 / 4 : groups * kGroupBytes;
    for_tiles<kRows>(rows, [&](auto height, int first) FERRULE_ALWAYS_INLINE {
      for (const PanelWriter& writer : writers)
        FERRULE_UNROLL for (int r = 0; r < height.value; r++) __builtin_prefetch(writer.to.data + (first + r) * writer.to.stride);
      multiply_tile<height.value>(panels, groups, inputs_of(block) + first, rows, ahead, step,
                                  [&](Floats total, int r, int p) FERRULE_ALWAYS_INLINE { writers[p].write(first + r, total, kLanes); });
    });
  }
#endif

  // Inlined into a caller that knows the rows to be few, it is compiled worse.
  __attribute__((noinline)) static void multiply(const Matrix& matrix, const int* chosen, int count, const Block& block, float* totals) {
    const int rows = block.rows, groups = ceil_div(matrix.inputs, kInputs);
    const size_t ahead = bytes_ahead() / count;
    const char* panels[kStreams];
    for (int p = 0; p < count; p++) panels[p] = panel_of(matrix, chosen[p]);
    const Input* in = inputs_of(block);
    for (int r = 0; r < count * rows; r++) store(totals + r * kLanes, splat(0));
    for (unsigned g = 0; g < unsigned(groups); g++, in += rows) {
      for (int p = 0; p < count; p++) {
        const Span& span = reinterpret_cast<const Span*>(panels[p])[g / Type::kGroups];
        multiply_group(span, g % Type::kGroups, panels[p] + g * kGroupBytes + ahead, in, rows, totals + p * rows * kLanes);
      }
    }
  }
};
