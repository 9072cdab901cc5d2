// Recurrent layers. Each call takes 16 independent columns through some rows of one sequence, a row at a time,
// so the state has the same bits however the rows are cut into calls.

// A causal convolution of each channel by itself, in place. The state is its last inputs, oldest first.
void convolve(const StateTile& tile, const Convolution& filter, float* values, size_t stride) {
  const int kept = filter.taps - 1;
  Floats inputs[kMostTaps];
  for (int tap = 0; tap < kept; tap++) inputs[tap] = load(tile.before + tap * kLanes);
  for (int row = 0; row < tile.rows; row++, values += stride) {
    inputs[kept] = load_some(values, tile.columns);
    Floats sum = load(filter.weights + filter.taps * kLanes);
    for (int tap = 0; tap <= kept; tap++) sum = fma(inputs[tap], load(filter.weights + tap * kLanes), sum);
    store_some(values, tile.columns, filter.silu ? sum / (splat(1) + exponential(splat(0) - sum)) : sum);
    for (int tap = 0; tap < kept; tap++) inputs[tap] = inputs[tap + 1];
  }
  for (int tap = 0; tap < kept; tap++) store(tile.after + tap * kLanes, inputs[tap]);
}

// The sum over i of factors[i] * term(i). Four sums run side by side, since each must wait for its last addition.
template <class Term> FERRULE_INLINE Floats weighted_sum(const float* factors, int count, Term term) {
  Floats sums[4] = {splat(0), splat(0), splat(0), splat(0)};
  int i = 0;
  for (; i + 4 <= count; i += 4) {
    FERRULE_UNROLL for (int j = 0; j < 4; j++) sums[j] = fma(splat(factors[i + j]), term(i + j), sums[j]);
  }
  for (; i < count; i++) sums[0] = fma(splat(factors[i]), term(i), sums[0]);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// The state is a memory, [key dim][16 values]. Each row fades it, writes its value under its key, and reads by its query.
void recur(const StateTile& tile, const MemoryRows& rows) {
  const float* before = tile.before;
  float* after = tile.after;
  for (int row = 0; row < tile.rows; row++, before = after) {
    const size_t at = row * rows.stride;
    const float* key = rows.keys + at;
    const Floats decay = splat(rows.gates[row].decay), value = load_some(rows.values + at, tile.columns);
    Floats written = value;
    if (rows.corrects) written = value - decay * weighted_sum(key, rows.key_dim, [=](int i) { return load(before + i * kLanes); });
    written = written * splat(rows.gates[row].strength);
    const Floats read = weighted_sum(rows.queries + at, rows.key_dim, [=](int i) {
      const Floats updated = fma(splat(key[i]), written, load(before + i * kLanes) * decay);
      store(after + i * kLanes, updated);
      return updated;
    });
    store_some(rows.out + row * rows.out_stride, tile.columns, fma(value, splat(rows.skip), read));
  }
}
