// Weights of 8 bits with one float16 scale for every 64 inputs, times activations of 16 bits with one scale a row.
// A group's sum is an exact integer (64 * 127 * 32767 fits 31 bits), and groups are added as floats, in order.

// A panel is a run of these. Inputs 2i and 2i+1 sit side by side, which is what pairwise multiply-add instructions read.
struct Int8Group {
  Half scales[kLanes];
  int8_t weights[kGroup / 2][kLanes][2];
};

constexpr size_t kPrefetchBytes = 2 * sizeof(Int8Group);  // shared among a tile's panels

template <class Item> void quantize_group(const Item (*columns)[kLanes], Floats peak, Int8Group& group) {
  const Floats inverse = write_scales(peak, group.scales);
  for (int pair = 0; pair < kGroup / 2; pair++) {
    int16_t steps[2][kLanes];
    for (int side = 0; side < 2; side++) store(steps[side], steps_of(load(columns[2 * pair + side]), inverse));
    uint16_t both[kLanes];
    for (int lane = 0; lane < kLanes; lane++) both[lane] = uint16_t((steps[0][lane] & 0xff) | (steps[1][lane] * 256));
    __builtin_memcpy(group.weights[pair], both, sizeof both);
  }
}

// One group of each panel, a cache line of each in turn. `totals` is [panel][row][16].
template <int Rows, int Panels>
FERRULE_INLINE void integer_tile(const Int8Group* const* panels, int group, const int16_t* in, float* totals) {
  Words sums[Panels * Rows];
  FERRULE_UNROLL for (Words& each : sums) each = {};
  _Pragma("GCC unroll 2") for (int line = 0; line < kGroup; line += 4) {
    FERRULE_UNROLL for (int p = 0; p < Panels; p++) {
      const int8_t* weights = &panels[p][group].weights[0][0][0] + line * kLanes;
      __builtin_prefetch(weights + kPrefetchBytes / Panels);
      FERRULE_UNROLL for (int i = 0; i < 4; i += 2) {
        Pairs pairs = load_pairs(weights + i * kLanes);
        FERRULE_UNROLL for (int r = 0; r < Rows; r++) add_products(sums[p * Rows + r], pairs, in + r * kGroup + line + i);
      }
    }
  }
  FERRULE_UNROLL for (int i = 0; i < Panels * Rows; i++)
    store(totals + i * kLanes, fma(to_floats(sums[i]), load(panels[i / Rows][group].scales), load(totals + i * kLanes)));
}

template <int Rows> void multiply_streams(const Int8Group* const* panels, int groups, const int16_t* in, float* totals) {
  for (int g = 0; g < groups; g++) integer_tile<Rows, streams_for(Rows)>(panels, g, in + g * Rows * kGroup, totals);
}

struct Int8 {
  static size_t panel_bytes(int inputs) { return ceil_div(inputs, kGroup) * sizeof(Int8Group); }

  static int source_inputs(Dtype source, size_t row_bytes) { return float_inputs(source, row_bytes); }

  static bool pack_panel(const char* source, Dtype source_dtype, int rows, int inputs, char* panel) {
    return for_float_groups(source, source_dtype, rows, inputs, [&](int first, int, const auto* columns, Floats peak) {
      quantize_group(columns, peak, reinterpret_cast<Int8Group*>(panel)[first / kGroup]);
    });
  }

  static void unpack_row(const char* panel, int lane, int inputs, float* out) {
    float scales[kLanes];
    for (int i = 0; i < inputs; i++) {
      const Int8Group& group = reinterpret_cast<const Int8Group*>(panel)[i / kGroup];
      if (i % kGroup == 0) store(scales, load(group.scales));
      out[i] = scales[lane] * group.weights[i % kGroup / 2][lane][i % 2];
    }
  }

  // A prepared block is kBlockRows scales, and then int16 [group][row][64].
  static float* scales_of(const Block& block) { return static_cast<float*>(block.prepared); }
  static int16_t* integers_of(const Block& block) { return reinterpret_cast<int16_t*>(scales_of(block) + kBlockRows); }
  static size_t prepared_bytes(int rows, int inputs) {
    return kBlockRows * sizeof(float) + size_t(rows) * ceil_div(inputs, kGroup) * kGroup * sizeof(int16_t);
  }

  static void prepare_row(const Block& block, int row, int inputs) {
    const float* in = block.floats + row * block.stride;
    Floats peaks = splat(0);
    for (int i = 0; i < inputs; i += kLanes) peaks = max(peaks, magnitude(load_some(in + i, inputs - i)));
    const float peak = max_of(max(peaks, splat(1e-30f)));
    scales_of(block)[row] = peak / 32767;
    const Floats inverse = splat(32767 / peak);
    for (int i = 0; i < ceil_div(inputs, kGroup) * kGroup; i += kLanes) {
      int16_t* to = integers_of(block) + (size_t(i / kGroup) * block.rows + row) * kGroup + i % kGroup;
      store(to, i < inputs ? load_some(in + i, inputs - i) * inverse : splat(0));
    }
  }

  static float row_scale(const Block& block, int row) { return scales_of(block)[row]; }

  static void multiply(const Matrix& matrix, const int* chosen, int count, const Block& block, float* totals) {
    const int rows = block.rows, groups = ceil_div(matrix.inputs, kGroup);
    const int16_t* integers = integers_of(block);
    const Int8Group* panels[kStreams];
    for (int p = 0; p < count; p++) panels[p] = reinterpret_cast<const Int8Group*>(panel_of(matrix, chosen[p]));
    for (int r = 0; r < count * rows; r++) store(totals + r * kLanes, splat(0));
    if (count > 1 && count == streams_for(rows)) {
      const auto streams = rows == 1 ? multiply_streams<1> : rows == 2 ? multiply_streams<2> : multiply_streams<3>;
      return streams(panels, groups, integers, totals);
    }
    for (int p = 0; p < count; p++)
      for (int g = 0; g < groups; g++)
        for_tiles(rows, [&](auto height, int first) {
          const int16_t* in = integers + (size_t(g) * rows + first) * kGroup;
          integer_tile<height.value, 1>(panels + p, g, in, totals + (p * rows + first) * kLanes);
        });
  }
};
