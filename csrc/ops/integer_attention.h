// Attention in whole numbers: keys and queries of 16 bits, whose errors the softmax would magnify, and values and weights of 8.
//
// Positions are taken in blocks that start at multiples of 64. A block's sums are exact, blocks are added as floats in order,
// and a hidden position weighs exactly 0. So a query gets the same bits whichever rows share its task.

constexpr int kBlockPages = 4, kBlockPositions = kBlockPages * kLanes;
constexpr float kLowestScore = -1e30f;

// One head of one page. Keys follow it as int16 [dim / 2][16 tokens][2], and then values as int8 [dim / 16][4][16][4 tokens].
struct IntegerPage {
  float key_scales[kLanes];
  float value_exponents[kLanes];  // log2 of their scales, which joins the score
  float value_inverses[kLanes];

  uint32_t* key_pairs() { return reinterpret_cast<uint32_t*>(this + 1); }
  int8_t* values(int padded) { return reinterpret_cast<int8_t*>(key_pairs() + padded / 2 * kLanes); }
};
static_assert(sizeof(IntegerPage) == kIntegerPageHeader);

// Gives the vector a length of 32,767 steps, so that no product of two overflows. Returns the size of a step.
template <class Load> FERRULE_INLINE float round_to_length(Load values, int padded, int16_t* to) {
  Floats squares = splat(0);
  for (int d = 0; d < padded; d += kLanes) squares = fma(values(d), values(d), squares);
  const float step = __builtin_sqrtf(sum_of(squares) + 1e-30f) * (1.f / 32767);
  for (int d = 0; d < padded; d += kLanes) store(to + d, values(d) * splat(1 / step));
  return step;
}

// `factor` times 2^x, within 0.01%. It is exact at 0, and exactly 0 below -80.
FERRULE_INLINE Floats rough_exp2(Floats x, float factor = 1) {
  const Floats whole = nearest(x), rest = x - whole;
  Floats series = splat(factor * 0.05500893f);
  constexpr float kTerms[] = {0.24221097f, 0.69328293f, 1.f};
  FERRULE_UNROLL for (float term : kTerms) series = fma(series, rest, splat(factor * term));
  return zero_unless_above(x, splat(-80.f), times_power_of_two(series, whole));
}

// Only finite numbers enter a page: 0 times what its last owner left there must be 0.
void store_integer_kv(const HeadCache& cache, int page, int slot, const float* key, const float* value) {
  const int dim = cache.dim, padded = pad_to_lanes(dim);
  const auto finite = [&](const float* from, int d) { return min(max(load_some(from + d, dim - d), splat(-65504.f)), splat(65504.f)); };
  IntegerPage& to = *page_of<IntegerPage>(cache, page);

  int16_t key_steps[kMostIntegerDim];
  to.key_scales[slot] = round_to_length([&](int d) { return finite(key, d); }, padded, key_steps);
  uint32_t* pairs = to.key_pairs() + slot;
  _Pragma("GCC unroll 8") for (int d = 0; d < padded; d += 2) __builtin_memcpy(pairs + d / 2 * kLanes, key_steps + d, 4);

  Floats peaks = splat(1e-8f);
  for (int d = 0; d < padded; d += kLanes) peaks = max(magnitude(finite(value, d)), peaks);
  const float inverse = 127 / max_of(peaks);
  to.value_inverses[slot] = inverse;
  to.value_exponents[slot] = -__builtin_log2f(inverse);
  const int shift = slot % 4 * 8;
  for (int d = 0; d < padded; d += kLanes) {
    int8_t* quads = to.values(padded) + d * kLanes + slot / 4 * 4 * kLanes;
    const Words steps = whole_numbers(finite(value, d) * splat(inverse)), old = load_words(quads);
    const Words joined = by_part([&](int i) { return (old.parts[i] & ~(255u << shift)) | (steps.parts[i] & 255u) << shift; });
    __builtin_memcpy(quads, &joined, sizeof joined);
  }
}

// What a task keeps for its queries, from block to block.
struct IntegerQueries {
  int count, padded;
  float *scales, *block_tops, *tops;
  float *fades, *gains;  // of the sums so far, and of this block's
  float *totals, *mixed, *scores;
  int16_t* steps;
  uint8_t* weights;

  IntegerQueries(int count, int padded, float* scratch) : count(count), padded(padded) {
    const auto take = [&](int floats) { return (scratch += pad_to_lanes(floats)) - pad_to_lanes(floats); };
    scales = take(count), block_tops = take(count), tops = take(count), fades = take(count), gains = take(count);
    totals = take(count * kLanes), mixed = take(count * padded), scores = take(count * kBlockPositions);
    steps = reinterpret_cast<int16_t*>(take(count * padded / 2));
    weights = reinterpret_cast<uint8_t*>(take(count * kBlockPositions / 4));
  }
};

// Scores are in bits, and include the values' scales. On the way, the tiles share the fetching of the `next` pages.
FERRULE_INLINE void score_block(const IntegerQueries& in, IntegerPage* const* pages, const char* const* next, int page_count) {
  const size_t step = ceil_div(integer_head_bytes(in.padded), in.count * in.padded / 2);
  for_wide_tiles(in.count, page_count, [&](auto height, int q, auto width, int first) FERRULE_ALWAYS_INLINE {
    Words sums[height.value][width.value] = {};
    const int16_t* steps = in.steps + q * in.padded;
    const uint32_t* own[width.value];
    const char* ahead[width.value];
    FERRULE_UNROLL for (int c = 0; c < width.value; c++) own[c] = pages[first + c]->key_pairs(), ahead[c] = next[first + c];
    size_t fetched = step * q * in.padded / 2;
    _Pragma("GCC unroll 1") for (size_t d = 0; d < size_t(in.padded); d += 2, fetched += step * height.value) {
      Words keys[width.value];
      FERRULE_UNROLL for (int c = 0; c < width.value; c++) {
        keys[c] = load_words(own[c] + d * (kLanes / 2));
        __builtin_prefetch(ahead[c] + fetched, 0, kIntoL2);
        if (in.count <= kTileQueries) __builtin_prefetch(ahead[c] + fetched + 64, 0, kIntoL2);  // a lone tile's steps pass over lines
      }
      FERRULE_UNROLL for (int r = 0; r < height.value; r++) {
        const Vector pair = repeated(steps + r * in.padded + d);
        FERRULE_UNROLL for (int c = 0; c < width.value; c++)
          sums[r][c] = by_part([&](int i) { return dot_shorts(sums[r][c].parts[i], keys[c].parts[i], pair); });
      }
    }
    for_sums(sums, [&](Words& sum, int r, int c) FERRULE_ALWAYS_INLINE {
      const IntegerPage& page = *pages[first + c];
      const Floats score = fma(to_floats(sum) * load(page.key_scales), splat(in.scales[q + r]), load(page.value_exponents));
      store(in.scores + (q + r) * kBlockPositions + (first + c) * kLanes, score);
    });
  });
}

// Each query's heaviest position in the block gets 255 steps.
template <int Pages> FERRULE_INLINE void weigh_block(const IntegerQueries& in, IntegerPage* const* pages) {
  for (int q = 0; q < in.count; q++) {
    Floats top = splat(kLowestScore);
    FERRULE_UNROLL for (int p = 0; p < Pages; p++) top = max(load(in.scores + q * kBlockPositions + p * kLanes), top);
    in.block_tops[q] = max_of(top);
  }
  for (int q = 0; q < in.count; q += kLanes) {
    const Floats before = load(in.tops + q), own = load(in.block_tops + q), top = max(own, before);
    store(in.tops + q, top);
    store(in.fades + q, rough_exp2(before - top));
    store(in.gains + q, rough_exp2(own - top));
  }
  Floats inverses[Pages];
  FERRULE_UNROLL for (int p = 0; p < Pages; p++) inverses[p] = load(pages[p]->value_inverses);
  for (int q = 0; q < in.count; q++) {
    const Floats top = splat(in.block_tops[q]);
    Floats total = splat(0);
    FERRULE_UNROLL for (int p = 0; p < Pages; p++) {
      const Floats weights = rough_exp2(load(in.scores + q * kBlockPositions + p * kLanes) - top, 255);
      store(in.weights + q * kBlockPositions + p * kLanes, weights);
      total = fma(weights, inverses[p], total);
    }
    store(in.totals + q * kLanes, fma(total, splat(in.gains[q]), load(in.totals + q * kLanes) * splat(in.fades[q])));
  }
}

FERRULE_INLINE void mix_block(const IntegerQueries& in, IntegerPage* const* pages, int page_count) {
  for_wide_tiles(in.count, in.padded / kLanes, [&](auto height, int q, auto width, int first) FERRULE_ALWAYS_INLINE {
    Words sums[height.value][width.value] = {};
    const uint8_t* weights = in.weights + q * kBlockPositions;
    _Pragma("GCC unroll 1") for (int quad = 0; quad < 4 * page_count; quad++) {
      const int8_t* stored = pages[quad / 4]->values(in.padded) + (4 * first + quad % 4) * 4 * kLanes;
      Words values[width.value];
      FERRULE_UNROLL for (int c = 0; c < width.value; c++) values[c] = load_words(stored + c * kLanes * kLanes);
      FERRULE_UNROLL for (int r = 0; r < height.value; r++) {
        const Vector four = repeated(weights + r * kBlockPositions + 4 * quad);
        FERRULE_UNROLL for (int c = 0; c < width.value; c++)
          sums[r][c] = by_part([&](int i) { return dot_bytes(sums[r][c].parts[i], four, values[c].parts[i]); });
      }
    }
    for_sums(sums, [&](Words& sum, int r, int c) FERRULE_ALWAYS_INLINE {
      float* mixed = in.mixed + (q + r) * in.padded + (first + c) * kLanes;
      store(mixed, fma(to_floats(sum), splat(in.gains[q + r]), load(mixed) * splat(in.fades[q + r])));
    });
  });
}

void attend_in_integers(const HeadCache& cache, const Queries& queries, float* scratch) {
  const int dim = cache.dim, padded = pad_to_lanes(dim);
  const IntegerQueries in(queries.rows * queries.heads, padded, scratch);
  for (int q = 0; q < in.count; q += kLanes) store(in.tops + q, splat(kLowestScore)), store(in.block_tops + q, splat(kLowestScore));
  for (int row = 0, q = 0; row < queries.rows; row++) {
    for (int head = 0; head < queries.heads; head++, q++) {
      const float* query = queries.data + row * queries.stride + head * dim;
      const float step = round_to_length([&](int d) { return load_some(query + d, dim - d); }, padded, in.steps + q * padded);
      in.scales[q] = step * queries.scale * 1.44269504f;
      store(in.totals + q * kLanes, splat(0));
      for (int d = 0; d < padded; d += kLanes) store(in.mixed + q * padded + d, splat(0));
    }
  }

  const int last_row = queries.rows - 1, end_page = queries.horizons[last_row] / kLanes + 1;
  for (int first = oldest_seen(queries, 0) / kLanes, count; first < end_page; first += count) {
    count = least(end_page - first, kBlockPages - first % kBlockPages);
    IntegerPage* pages[kBlockPages];
    const char* next[kBlockPages];
    for (int p = 0; p < count; p++) {
      pages[p] = page_of<IntegerPage>(cache, queries.pages[first + p]);
      next[p] = page_of<char>(cache, queries.pages[least(first + count + p, end_page - 1)]);
    }
    score_block(in, pages, next, count);
    const int origin = first * kLanes, span = count * kLanes;
    if (oldest_seen(queries, last_row) > origin || queries.horizons[0] < origin + span - 1)
      hide_unseen(queries, in.scores, kBlockPositions, origin, span);
    auto weigh = [&](auto width, int) FERRULE_ALWAYS_INLINE { weigh_block<width.value>(in, pages); };
    with_height<kBlockPages>(count, 0, weigh);
    mix_block(in, pages, count);
  }

  for (int row = 0, q = 0; row < queries.rows; row++) {
    for (int head = 0; head < queries.heads; head++, q++) {
      float* out = queries.out + row * queries.out_stride + head * dim;
      const Floats inverse = splat(1 / (kByteDotFactor * sum_of(load(in.totals + q * kLanes))));
      for (int d = 0; d < dim; d += kLanes) store_some(out + d, dim - d, load(in.mixed + q * padded + d) * inverse);
    }
  }
}
