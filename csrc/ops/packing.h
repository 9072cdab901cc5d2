// Reads a checkpoint's row-major floats in the order that a panel holds them.

constexpr int kGroup = 64;  // inputs that are packed at a time
constexpr float kLargestWeight = 127 * 65504.f;  // that 8 bits and a float16 scale can hold

inline int float_inputs(Dtype source, size_t row_bytes) {
  if (source == Dtype::bfloat16 || source == Dtype::float16) return int(row_bytes / 2);
  return source == Dtype::float32 ? int(row_bytes / 4) : 0;
}

template <class Item>
void transpose(const Item* source, int rows, int inputs, int first, int count, Item (*columns)[kLanes]) {
  if (rows < kLanes || count < kGroup) __builtin_memset(columns, 0, sizeof(Item) * kGroup * kLanes);
  for (int row = 0; row < rows; row++) {
    const Item* from = source + size_t(row) * inputs + first;
    _Pragma("GCC unroll 8") for (int i = 0; i < count; i++) columns[i][row] = from[i];
  }
}

// Calls write(first input, count, [64][16] weights, each output's peak) for each group of a panel's inputs.
// Returns false if a weight is not finite, or is too large for a float16 scale.
template <class Item, class Write> bool for_groups(const Item* source, int rows, int inputs, Write write) {
  Floats poison = splat(0), largest = splat(0);
  for (int first = 0; first < inputs; first += kGroup) {
    Item columns[kGroup][kLanes];
    const int count = least(kGroup, inputs - first);
    transpose(source, rows, inputs, first, count, columns);
    Floats peak = splat(0), zeros = splat(0);
    for (const auto& column : columns) {
      const Floats weights = load(column);
      peak = max(peak, magnitude(weights));
      zeros = zeros + weights * splat(0);  // NaN once a weight is not finite
    }
    poison = poison + zeros;
    largest = max(largest, peak);
    write(first, count, columns, peak);
  }
  return sum_of(poison) == 0 && max_of(largest) < kLargestWeight;
}

template <class Write> bool for_float_groups(const char* source, Dtype dtype, int rows, int inputs, Write write) {
  if (dtype == Dtype::bfloat16) return for_groups(reinterpret_cast<const BFloat16*>(source), rows, inputs, write);
  if (dtype == Dtype::float16) return for_groups(reinterpret_cast<const Half*>(source), rows, inputs, write);
  return for_groups(reinterpret_cast<const float*>(source), rows, inputs, write);
}

// Writes the scales that bring `peak` to 127, and returns their inverses.
inline Floats write_scales(Floats peak, Half* scales) {
  store(scales, peak * splat(1.f / 127));
  return splat(1) / max(load(scales), splat(1e-20f));
}

inline Floats steps_of(Floats weights, Floats inverse) { return min(max(weights * inverse, splat(-127)), splat(127)); }
