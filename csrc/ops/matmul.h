// Weight panels times a block of rows: the part that is the same in every format.

constexpr int kIntoL2 = 2;  // __builtin_prefetch's word for it

// Its arguments are copies, which the compiler need not read again after each store.
template <class Trait> FERRULE_INLINE void write_results(const float* totals, Block block, Destination to, int column, int width) {
  const Floats bias = to.bias ? load_some(to.bias + column, width) : splat(0);
  for (int r = 0; r < block.rows; r++) {
    float* out = to.data + r * to.stride + column;
    Floats result = load(totals + r * kLanes) * splat(Trait::row_scale(block, r));
    if (to.bias) result = result + bias;
    result = result * splat(to.scale);
    if (to.accumulate) result = result + load_some(out, width);
    store_some(out, width, result);
  }
}

template <class Trait>
void multiply_panels(const Matrix& matrix, const int* panels, int count, const Block& block, const Destination& to) {
  alignas(64) float all_totals[kBlockRows * kLanes];
  // Another core may have used these lines last.
  for (int p = 0; p < count; p++)
    for (int r = 0; r < block.rows; r++) __builtin_prefetch(to.data + r * to.stride + panels[p] * kLanes, 0, kIntoL2);
  Trait::multiply(matrix, panels, count, block, all_totals);
  for (int p = 0; p < count; p++) {
    const float* totals = all_totals + p * block.rows * kLanes;
    const int column = panels[p] * kLanes, width = matrix.outputs - column;
    if (width >= kLanes) write_results<Trait>(totals, block, to, column, kLanes);
    else write_results<Trait>(totals, block, to, column, width);
  }
}
