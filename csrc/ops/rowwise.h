// Operations on one row.

void rms_norm(const float* in, const float* weight, int width, float epsilon, float* out) {
  Floats squares = splat(0);
  for (int i = 0; i < width; i += kLanes) {
    const Floats values = load_some(in + i, width - i);
    squares = fma(values, values, squares);
  }
  const Floats scale = splat(1 / __builtin_sqrtf(sum_of(squares) / float(width) + epsilon));
  for (int i = 0; i < width; i += kLanes)
    store_some(out + i, width - i, load_some(in + i, width - i) * scale * load_some(weight + i, width - i));
}

void swiglu(const float* gate, const float* up, int width, float* out) {
  for (int i = 0; i < width; i += kLanes) {
    const Floats x = load_some(gate + i, width - i);
    store_some(out + i, width - i, x / (splat(1) + exponential(splat(0) - x)) * load_some(up + i, width - i));
  }
}

void rotate(float* head, const float* cosines, const float* sines, int half) {
  for (int i = 0; i < half; i += kLanes) {
    const int left = half - i;
    const Floats a = load_some(head + i, left), b = load_some(head + half + i, left);
    const Floats cosine = load_some(cosines + i, left), sine = load_some(sines + i, left);
    store_some(head + i, left, a * cosine - b * sine);
    store_some(head + half + i, left, b * cosine + a * sine);
  }
}

float maximum(const float* values, int count) {
  Floats top = splat(-kInfinity);
  for (int i = 0; i < count; i += kLanes) top = max(load_some(values + i, count - i, -kInfinity), top);
  return max_of(top);
}

float exponentiate(const float* values, int count, float top, float scale, float* out) {
  Floats total = splat(0);
  for (int i = 0; i < count; i += kLanes) {
    const Floats weights = exponential((load_some(values + i, count - i, -kInfinity) - splat(top)) * splat(scale));
    store_some(out + i, count - i, weights);
    total = total + weights;
  }
  return sum_of(total);
}
