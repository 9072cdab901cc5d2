// From a checkpoint's row-major weights to panels, and one row back again.

template <class Item>
void transpose(const Item* source, int rows, int inputs, int first, int count, Item (*columns)[kLanes]) {
  if (rows < kLanes || count < kGroup) __builtin_memset(columns, 0, sizeof(Item) * kGroup * kLanes);
  for (int row = 0; row < rows; row++) {
    const Item* from = source + size_t(row) * inputs + first;
    _Pragma("GCC unroll 8") for (int i = 0; i < count; i++) columns[i][row] = from[i];
  }
}

template <class Item> void quantize_group(const Item (*columns)[kLanes], Floats peak, Int8Group& group) {
  store(group.scales, peak * splat(1.f / 127));
  const Floats inverse = splat(1) / max(load(group.scales), splat(1e-20f));
  for (int pair = 0; pair < kGroup / 2; pair++) {
    int16_t steps[2][kLanes];
    for (int side = 0; side < 2; side++)
      store(steps[side], min(max(load(columns[2 * pair + side]) * inverse, splat(-127)), splat(127)));
    uint16_t both[kLanes];
    for (int lane = 0; lane < kLanes; lane++) both[lane] = uint16_t((steps[0][lane] & 0xff) | (steps[1][lane] * 256));
    __builtin_memcpy(group.weights[pair], both, sizeof both);
  }
}

bool pack_panel(const char* source, Dtype source_dtype, int rows, int inputs, Dtype dtype, char* panel) {
  return with_float_type(source_dtype, [&](auto item) {
    using Item = decltype(item);
    Floats poison = splat(0), largest = splat(0);
    for (int first = 0; first < inputs; first += kGroup) {
      Item columns[kGroup][kLanes];
      const int count = least(kGroup, inputs - first);
      transpose(reinterpret_cast<const Item*>(source), rows, inputs, first, count, columns);
      Floats peak = splat(0), zeros = splat(0);
      for (const auto& column : columns) {
        const Floats weights = load(column);
        peak = max(peak, max(weights, splat(0) - weights));
        zeros = zeros + weights * splat(0);  // NaN once a weight is not finite
      }
      poison = poison + zeros;
      largest = max(largest, peak);
      if (dtype == Dtype::int8) quantize_group(columns, peak, reinterpret_cast<Int8Group*>(panel)[first / kGroup]);
      else __builtin_memcpy(panel + first * sizeof columns[0], columns, count * sizeof columns[0]);
    }
    return sum_of(poison) == 0 && max_of(largest) < 127 * 65504.f;
  });
}

void unpack_row(const Matrix& matrix, int row, float* out) {
  const char* panel = matrix.data + (row / kLanes) * matrix.panel_bytes;
  const int lane = row % kLanes;
  float lanes[kLanes];
  if (matrix.dtype != Dtype::int8) {
    return with_float_type(matrix.dtype, [&](auto item) {
      for (int i = 0; i < matrix.inputs; i++) {
        store(lanes, load(reinterpret_cast<const decltype(item)*>(panel) + i * kLanes));
        out[i] = lanes[lane];
      }
    });
  }
  for (int i = 0; i < matrix.inputs; i++) {
    const Int8Group& group = reinterpret_cast<const Int8Group*>(panel)[i / kGroup];
    if (i % kGroup == 0) store(lanes, load(group.scales));
    out[i] = lanes[lane] * group.weights[i % kGroup / 2][lane][i % 2];
  }
}
