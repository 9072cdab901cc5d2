// Weight panels times a block of rows: the part that is the same in every format.

constexpr int kWidePanels = 2;

// Puts one panel's sums into their place. It holds copies, which the compiler need not read again after each store.
struct PanelWriter {
  Destination to;
  int width;
  Floats bias;

  FERRULE_INLINE PanelWriter(const Matrix& matrix, int panel, const Destination& whole) : to(whole), width(matrix.outputs - panel * kLanes) {
    to.data += panel * kLanes;
    bias = to.bias ? load_some(to.bias + panel * kLanes, width) : splat(0);
  }

  FERRULE_INLINE void write(int row, Floats sums, int own_width) const {
    float* out = to.data + row * to.stride;
    sums = (sums + bias) * splat(to.scale);
    store_some(out, own_width, to.accumulate ? sums + load_some(out, own_width) : sums);
  }
};

template <class Trait> constexpr bool kIsWide = requires { Trait::multiply_wide; };

template <class Trait> int most_panels(int rows) { return kIsWide<Trait> ? kWidePanels : streams_for(rows); }

template <class Trait>
void multiply_panels(const Matrix& matrix, const int* panels, int count, const Block& block, const Destination& to) {
  if constexpr (kIsWide<Trait>)
    if (count == kWidePanels && (panels[1] + 1) * kLanes <= matrix.outputs) return Trait::multiply_wide(matrix, panels, block, to);
  alignas(64) float totals[kWidePanels * kBlockRows * kLanes];
  // Another core may have used these lines last.
  for (int p = 0; p < count; p++)
    for (int r = 0; r < block.rows; r++) __builtin_prefetch(to.data + r * to.stride + panels[p] * kLanes, 0, kIntoL2);
  Trait::multiply(matrix, panels, count, block, totals);
  for (int p = 0; p < count; p++) {
    const PanelWriter writer(matrix, panels[p], to);
    const auto write_rows = [&, rows = block.rows](int width) FERRULE_ALWAYS_INLINE {
      for (int r = 0; r < rows; r++) writer.write(r, load(totals + (p * rows + r) * kLanes) * splat(Trait::row_scale(block, r)), width);
    };
    writer.width >= kLanes ? write_rows(kLanes) : write_rows(writer.width);
  }
}
