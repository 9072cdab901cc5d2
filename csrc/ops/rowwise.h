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

// The mean comes off before anything is squared, or a large one would swamp the variance.
void layer_norm(const float* in, const float* weight, const float* bias, int width, float epsilon, float* out) {
  Floats total = splat(0), squares = splat(0);
  for (int i = 0; i < width; i += kLanes) total = total + load_some(in + i, width - i);
  const float mean = sum_of(total) / float(width);
  const auto centered = [&](int i) { return load_some(in + i, width - i, mean) - splat(mean); };
  for (int i = 0; i < width; i += kLanes) squares = fma(centered(i), centered(i), squares);
  const Floats scale = splat(1 / __builtin_sqrtf(sum_of(squares) / float(width) + epsilon));
  for (int i = 0; i < width; i += kLanes)
    store_some(out + i, width - i, fma(centered(i) * scale, load_some(weight + i, width - i), load_some(bias + i, width - i)));
}

// The exact form, as max(x, 0) - |x| erfc(|x| / sqrt 2) / 2. The erfc is Abramowitz and Stegun's 7.1.26, good to 1.5e-7.
void gelu(float* values, int width) {
  constexpr float kTerms[] = {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
  for (int i = 0; i < width; i += kLanes) {
    const Floats x = load_some(values + i, width - i), magnitude = max(x, splat(0) - x);
    const Floats t = splat(1) / fma(magnitude, splat(0.3275911f * 0.70710678f), splat(1));
    Floats series = splat(1.061405429f);
    FERRULE_UNROLL for (float term : kTerms) series = fma(series, t, splat(term));
    const Floats erfc = series * t * exponential(x * x * splat(-0.5f));
    store_some(values + i, width - i, fma(magnitude * splat(-0.5f), erfc, max(x, splat(0))));
  }
}

void tanh(float* values, int width) {
  for (int i = 0; i < width; i += kLanes) {
    const Floats x = load_some(values + i, width - i);
    const Floats poison = x * splat(0);  // the exponential would hide a NaN
    store_some(values + i, width - i, splat(1) - splat(2) / (exponential(x + x) + splat(1)) + poison);
  }
}

void swiglu(const float* gate, const float* up, int width, float* out) {
  for (int i = 0; i < width; i += kLanes) {
    const Floats x = load_some(gate + i, width - i);
    store_some(out + i, width - i, x / (splat(1) + exponential(splat(0) - x)) * load_some(up + i, width - i));
  }
}

// GELU in its tanh form, which is x times the logistic function of twice the tanh's argument.
void geglu(const float* gate, const float* up, int width, float* out) {
  for (int i = 0; i < width; i += kLanes) {
    const Floats x = load_some(gate + i, width - i);
    const Floats exponent = x * fma(x * x, splat(-1.59576912f * 0.044715f), splat(-1.59576912f));
    store_some(out + i, width - i, x / (splat(1) + exponential(exponent)) * load_some(up + i, width - i));
  }
}

void sigmoid_gate(const float* gate, const float* up, int width, float* out) {
  for (int i = 0; i < width; i += kLanes)
    store_some(out + i, width - i, load_some(up + i, width - i) / (splat(1) + exponential(splat(0) - load_some(gate + i, width - i))));
}

void linear_gate(const float* gate, const float* up, int width, float* out) {
  for (int i = 0; i < width; i += kLanes) store_some(out + i, width - i, load_some(up + i, width - i) * load_some(gate + i, width - i));
}

void add_scaled(const float* in, float factor, int width, float* out) {
  for (int i = 0; i < width; i += kLanes)
    store_some(out + i, width - i, fma(load_some(in + i, width - i), splat(factor), load_some(out + i, width - i)));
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
