// Paged grouped-query attention in floats. Lanes follow absolute positions and a hidden position weighs
// exactly 0, so a query gets the same bits whichever rows share its task.

template <class Item> Item* page_of(const HeadCache& cache, int page) {
  return reinterpret_cast<Item*>(cache.first_page + page * cache.page_bytes);
}

// Only finite numbers enter a page: 0 times what its last owner left there must be 0.
template <class Item> void store_kv_as(const HeadCache& cache, int page, int slot, const float* key, const float* value) {
  const Floats limit = splat(sizeof(Item) == 2 ? 65504.f : 1e30f);
  const auto finite = [&](const float* from, int count) { return min(max(load_some(from, count), splat(0) - limit), limit); };
  Item* keys = page_of<Item>(cache, page);
  Item* values = keys + cache.dim * kLanes;
  for (int d = 0; d < cache.dim; d += kLanes) {
    Item lanes[kLanes];
    store(lanes, finite(key + d, cache.dim - d));
    for (int i = 0; i < least(kLanes, cache.dim - d); i++) keys[(d + i) * kLanes + slot] = lanes[i];
    store(values + (d + slot) * kLanes, finite(value + d, cache.dim - d));
  }
}

// A tile is several queries by several vectors, so that each load feeds many multiplications.
constexpr int kTileSums = kTileRows >= 12 ? 24 : kTileRows;
constexpr int kTileQueries = kTileSums < 6 ? kTileSums : 6;
constexpr int kPagesAtOnce = 4;

// Calls body(Count<queries>, first query, Count<vectors>, first vector) over tiles.
template <class Body> FERRULE_INLINE void for_wide_tiles(int queries, int vectors, Body body) {
  for_tiles<kTileQueries>(queries, [&](auto height, int query) {
    constexpr int kFitting = kTileSums / decltype(height)::value, kWidth = kFitting >= 4 ? 4 : kFitting >= 2 ? 2 : 1;
    int vector = 0;
    for (; vector + kWidth <= vectors; vector += kWidth) body(height, query, Count<kWidth>{}, vector);
    for (; vector < vectors; vector++) body(height, query, Count<1>{}, vector);
  });
}

// sums[row][column] += sum over i of in[row][i] * panel(column)[i]. On the way, it prefetches ahead(column).
template <int Rows, int Width, class Panel, class Ahead>
FERRULE_INLINE void add_products(Floats (&sums)[Rows][Width], const float* in, size_t stride, int depth, Panel panel, Ahead ahead) {
  for (int i = 0; i < depth; i++) {
    Floats columns[Width];
    FERRULE_UNROLL for (int c = 0; c < Width; c++) {
      columns[c] = load(panel(c) + i * kLanes);
      __builtin_prefetch(ahead(c) + i * kLanes);
    }
    FERRULE_UNROLL for (int r = 0; r < Rows; r++) {
      const Floats factor = splat(in[r * stride + i]);
      FERRULE_UNROLL for (int c = 0; c < Width; c++) sums[r][c] = fma(factor, columns[c], sums[r][c]);
    }
  }
}

inline int oldest_seen(const Queries& queries, int row) {
  return queries.window ? greatest(0, queries.positions[row] + 1 - queries.window) : 0;
}

// Each query has a row of `span` scores, which start at the position `origin`.
inline void hide_unseen(const Queries& queries, float* scores, size_t stride, int origin, int span) {
  float offsets[kLanes];
  FERRULE_UNROLL for (int i = 0; i < kLanes; i++) offsets[i] = float(i);
  const auto hide_where_positive = [&](int row, int first, Floats distance) {
    const Floats ceiling = zero_unless_above(distance, splat(0), splat(-kInfinity)) + zero_unless_above(splat(1), distance, splat(kInfinity));
    for (int head = 0; head < queries.heads; head++) {
      float* own = scores + (row * queries.heads + head) * stride + first;
      store(own, min(load(own), ceiling));
    }
  };
  for (int row = 0; row < queries.rows; row++) {
    const int oldest = oldest_seen(queries, row) - origin, newest = queries.horizons[row] - origin;
    for (int t = 0; t < least(oldest, span); t += kLanes) hide_where_positive(row, t, splat(float(oldest - t)) - load(offsets));
    for (int t = greatest(0, newest + 1) / kLanes * kLanes; t < span; t += kLanes) hide_where_positive(row, t, load(offsets) + splat(float(t - newest)));
  }
}

template <class Item> void attend_as(const HeadCache& cache, const Queries& queries, float* scratch) {
  const int dim = cache.dim, padded = pad_to_lanes(dim), count = queries.rows * queries.heads;
  const int first_page = oldest_seen(queries, 0) / kLanes, origin = first_page * kLanes;
  const int page_count = queries.horizons[queries.rows - 1] / kLanes + 1 - first_page, span = page_count * kLanes;
  const int32_t* pages = queries.pages + first_page;
  const size_t stride = (page_count | 1) * kLanes;  // odd in cache lines, so that rows do not share cache sets
  float* scaled = scratch;
  float* mixed = scaled + count * padded;
  float* scores = mixed + count * padded;

  for (int q = 0; q < count; q++) {
    const float* query = queries.data + q / queries.heads * queries.stride + q % queries.heads * dim;
    for (int d = 0; d < padded; d += kLanes) {
      store(scaled + q * padded + d, load_some(query + d, dim - d) * splat(queries.scale));
      store(mixed + q * padded + d, splat(0));
    }
  }

  const auto keys_of = [&](int page) { return page_of<Item>(cache, pages[least(page, page_count - 1)]); };
  for (int first = 0; first < page_count; first += kPagesAtOnce) {
    for_wide_tiles(count, least(kPagesAtOnce, page_count - first), [&](auto height, int q, auto width, int offset) {
      const int page = first + offset;
      const Item *keys[width.value], *next[width.value];
      for (int c = 0; c < width.value; c++) keys[c] = keys_of(page + c), next[c] = keys_of(page + c + kPagesAtOnce);
      Floats sums[height.value][width.value];
      for_sums(sums, [](Floats& sum, int, int) { sum = splat(0); });
      add_products(sums, scaled + q * padded, padded, dim, [&](int c) { return keys[c]; }, [&](int c) { return next[c]; });
      for_sums(sums, [&](Floats& sum, int r, int c) { store(scores + (q + r) * stride + (page + c) * kLanes, sum); });
    });
  }

  hide_unseen(queries, scores, stride, origin, span);
  for (int q = 0; q < count; q++) {
    float* row = scores + q * stride;
    scaled[q] = exponentiate(row, span, maximum(row, span), 1, row);  // the queries are spent: keep the totals there
  }

  for (int first = 0; first < page_count; first += kPagesAtOnce) {
    for_wide_tiles(count, padded / kLanes, [&](auto height, int q, auto width, int vector) {
      const auto mixed_at = [&](int r, int c) { return mixed + (q + r) * padded + (vector + c) * kLanes; };
      const auto values_of = [&](int page) {
        return [values = keys_of(page) + (dim + vector * kLanes) * kLanes](int c) { return values + c * kLanes * kLanes; };
      };
      Floats sums[height.value][width.value];
      for_sums(sums, [&](Floats& sum, int r, int c) { sum = load(mixed_at(r, c)); });
      for (int page = first; page < least(first + kPagesAtOnce, page_count); page++)
        add_products(sums, scores + q * stride + page * kLanes, stride, kLanes, values_of(page), values_of(page + kPagesAtOnce));
      for_sums(sums, [&](Floats& sum, int r, int c) { store(mixed_at(r, c), sum); });
    });
  }

  for (int q = 0; q < count; q++) {
    float* out = queries.out + q / queries.heads * queries.out_stride + q % queries.heads * dim;
    for (int d = 0; d < dim; d += kLanes) store_some(out + d, dim - d, load(mixed + q * padded + d) / splat(scaled[q]));
  }
}
