// Weight panels times a block of rows. With int8 weights, a group's sum is an exact integer
// (64 * 127 * 32767 fits 31 bits), and groups are added as floats, in order.

constexpr size_t kPrefetchBytes = sizeof(Int8Group);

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

// `Weight` is int8_t, straight from the matrix, or int16_t, widened beforehand.
template <int Rows, class Weight>
FERRULE_INLINE void integer_tile(const Weight* weights, const float* scales, const int16_t* in, float* totals) {
  Sums sums[Rows];
  FERRULE_UNROLL for (int r = 0; r < Rows; r++) sums[r] = no_sums();
  _Pragma("GCC unroll 2") for (int line = 0; line < kGroup; line += 4) {
    if constexpr (sizeof(Weight) == 1) __builtin_prefetch(weights + line * kLanes + kPrefetchBytes);
    FERRULE_UNROLL for (int i = 0; i < 4; i += 2) {
      Pairs pairs = load_pairs(weights + (line + i) * kLanes);
      FERRULE_UNROLL for (int r = 0; r < Rows; r++) add_products(sums[r], pairs, in + r * kGroup + line + i);
    }
  }
  FERRULE_UNROLL for (int r = 0; r < Rows; r++)
    store(totals + r * kLanes, fma(to_floats(sums[r]), load(scales), load(totals + r * kLanes)));
}

inline void add_group(const Int8Group& group, const int16_t* in, int rows, float* totals) {
  const int8_t* weights = &group.weights[0][0][0];
  alignas(64) float scales[kLanes];
  store(scales, load(group.scales));
  const auto run = [&](const auto* source) {
    for_tiles(rows, [&](auto height, int first) {
      integer_tile<height.value>(source, scales, in + first * kGroup, totals + first * kLanes);
    });
  };
  if (rows <= 3 * kTileRows) return run(weights);
  alignas(64) int16_t widened[kGroup * kLanes];
  prefetch(weights + kPrefetchBytes, sizeof(Int8Group));
  for (int i = 0; i < kGroup * kLanes; i += 2 * kLanes) store(widened + i, load_pairs(weights + i));
  run(widened);
}

// `totals` is [panel][row][16].
inline void multiply_int8(const Matrix& matrix, const int* panels, int count, const Block& block, float* totals) {
  const int rows = block.rows;
  for (int r = 0; r < count * rows; r++) store(totals + r * kLanes, splat(0));
  for (int g = 0; g < ceil_div(matrix.inputs, kGroup); g++)
    for (int p = 0; p < count; p++)
      add_group(reinterpret_cast<const Int8Group*>(matrix.data + panels[p] * matrix.panel_bytes)[g],
                block.integers + size_t(g) * rows * kGroup, rows, totals + p * rows * kLanes);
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
  alignas(64) float all_totals[kStreams * kBlockRows * kLanes];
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
