// Weight panels times a block of rows. With int8 weights, a group's sum is an exact integer
// (64 * 127 * 32767 fits 31 bits), and groups are added as floats, in order.

constexpr size_t kPrefetchBytes = 2 * sizeof(Int8Group);  // shared among a tile's panels

void quantize_row(const Block& block, int row, int inputs) {
  const float* in = block.floats + row * block.stride;
  Floats peaks = splat(0);
  for (int i = 0; i < inputs; i += kLanes) {
    const Floats values = load_some(in + i, inputs - i);
    peaks = max(peaks, max(values, splat(0) - values));
  }
  const float peak = max_of(max(peaks, splat(1e-30f)));
  block.scales[row] = peak / 32767;
  const Floats inverse = splat(32767 / peak);
  for (int i = 0; i < ceil_div(inputs, kGroup) * kGroup; i += kLanes) {
    int16_t* to = block.integers + (size_t(i / kGroup) * block.rows + row) * kGroup + i % kGroup;
    store(to, i < inputs ? load_some(in + i, inputs - i) * inverse : splat(0));
  }
}

// One group of each panel, a cache line of each in turn. `totals` is [panel][row][16].
template <int Rows, int Panels>
FERRULE_INLINE void integer_tile(const Int8Group* const* panels, int group, const int16_t* in, float* totals) {
  Sums sums[Panels * Rows];
  FERRULE_UNROLL for (Sums& each : sums) each = no_sums();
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

inline void multiply_int8(const Matrix& matrix, const int* chosen, int count, const Block& block, float* totals) {
  const int rows = block.rows, groups = ceil_div(matrix.inputs, kGroup);
  const Int8Group* panels[kStreams];
  for (int p = 0; p < count; p++) panels[p] = reinterpret_cast<const Int8Group*>(matrix.data + chosen[p] * matrix.panel_bytes);
  for (int r = 0; r < count * rows; r++) store(totals + r * kLanes, splat(0));
  if (count > 1 && count == streams_for(rows)) {
    const auto multiply = rows == 1 ? multiply_streams<1> : rows == 2 ? multiply_streams<2> : multiply_streams<3>;
    return multiply(panels, groups, block.integers, totals);
  }
  for (int p = 0; p < count; p++)
    for (int g = 0; g < groups; g++)
      for_tiles(rows, [&](auto height, int first) {
        const int16_t* in = block.integers + (size_t(g) * rows + first) * kGroup;
        integer_tile<height.value, 1>(panels + p, g, in, totals + (p * rows + first) * kLanes);
      });
}

inline void multiply_dense(const Matrix& matrix, int panel, const Block& block, float* totals) {
  with_float_type(matrix.dtype, [&](auto item) {
    const auto* weights = reinterpret_cast<const decltype(item)*>(matrix.data + panel * matrix.panel_bytes);
    for_tiles(block.rows, [&](auto height, int first) {
      dense_tile<height.value, false>(block.floats + first * block.stride, block.stride, weights, matrix.inputs,
                                      totals + first * kLanes, kLanes);
    });
  });
}

void multiply_panels(const Matrix& matrix, const int* panels, int count, const Block& block, const Destination& to) {
  alignas(64) float all_totals[kBlockRows * kLanes];
  const bool is_int8 = matrix.dtype == Dtype::int8;
  if (is_int8) multiply_int8(matrix, panels, count, block, all_totals);
  for (int p = 0; p < count; p++) {
    float* totals = all_totals + p * block.rows * kLanes;
    if (!is_int8) multiply_dense(matrix, panels[p], block, totals);
    const int column = panels[p] * kLanes, width = matrix.outputs - column;
    for (int r = 0; r < block.rows; r++) {
      float* out = to.data + r * to.stride + column;
      Floats result = load(totals + r * kLanes) * splat(is_int8 ? block.scales[r] : 1);
      if (to.bias) result = result + load_some(to.bias + column, width);
      if (to.accumulate) result = result + load_some(out, width);
      store_some(out, width, result);
    }
  }
}
