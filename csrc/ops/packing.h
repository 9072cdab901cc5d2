// Reads a checkpoint's row-major floats in the order that a panel holds them.

constexpr int kGroup = 64;  // inputs that are packed at a time

inline bool is_float(Dtype dtype) { return dtype == Dtype::bfloat16 || dtype == Dtype::float16 || dtype == Dtype::float32; }

// Calls body with a value of the type that `dtype` names.
template <class Body> inline auto with_float_type(Dtype dtype, Body body) {
  if (dtype == Dtype::bfloat16) return body(BFloat16{});
  if (dtype == Dtype::float16) return body(Half{});
  return body(float{});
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
      peak = max(peak, max(weights, splat(0) - weights));
      zeros = zeros + weights * splat(0);  // NaN once a weight is not finite
    }
    poison = poison + zeros;
    largest = max(largest, peak);
    write(first, count, columns, peak);
  }
  return sum_of(poison) == 0 && max_of(largest) < 127 * 65504.f;
}
