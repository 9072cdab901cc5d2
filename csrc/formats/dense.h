// Weights as the checkpoint stores them, times float32 activations. A panel is [inputs][16] of Item.

template <class Item, Dtype Stored> struct Dense {
  static size_t panel_bytes(int inputs) { return sizeof(Item) * inputs * kLanes; }

  static int source_inputs(Dtype source, size_t row_bytes) { return source == Stored ? int(row_bytes / sizeof(Item)) : 0; }

  static bool pack_panel(const char* source, Dtype, int rows, int inputs, char* panel) {
    return for_groups(reinterpret_cast<const Item*>(source), rows, inputs, [&](int first, int count, const auto* columns, Floats) {
      __builtin_memcpy(panel + panel_bytes(first), columns, panel_bytes(count));
    });
  }

  static void unpack_row(const char* panel, int lane, int inputs, float* out) {
    float lanes[kLanes];
    for (int i = 0; i < inputs; i++) {
      store(lanes, load(reinterpret_cast<const Item*>(panel) + i * kLanes));
      out[i] = lanes[lane];
    }
  }

  static size_t prepared_bytes(int, int) { return 0; }
  static void prepare_row(const Block&, int, int) {}
  static float row_scale(const Block&, int) { return 1; }

  static void multiply(const Matrix& matrix, const int* chosen, int count, const Block& block, float* totals) {
    for (int p = 0; p < count; p++) {
      const Item* weights = reinterpret_cast<const Item*>(panel_of(matrix, chosen[p]));
      for_tiles(block.rows, [&](auto height, int first) {
        dense_tile<height.value, false>(block.floats + first * block.stride, block.stride, weights, matrix.inputs,
                                        totals + (p * block.rows + first) * kLanes, kLanes);
      });
    }
  }
};
