// Paged grouped-query attention. Lanes follow absolute positions and a hidden position weighs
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

template <class Item> void attend_as(const HeadCache& cache, const Queries& queries, float* scratch) {
  const int dim = cache.dim, padded = pad_to_lanes(dim), count = queries.rows * queries.heads;
  const auto oldest_seen = [&](int row) {
    return queries.window ? greatest(0, queries.positions[row] + 1 - queries.window) : 0;
  };
  const auto newest_seen = [&](int row) { return queries.length ? queries.length - 1 : queries.positions[row]; };
  const int first_page = oldest_seen(0) / kLanes, origin = first_page * kLanes;
  const int page_count = newest_seen(queries.rows - 1) / kLanes + 1 - first_page, span = page_count * kLanes;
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

  for (int p = 0; p < page_count; p++) {
    const Item* keys = page_of<Item>(cache, pages[p]);
    if (p + 1 < page_count) prefetch(page_of<Item>(cache, pages[p + 1]), dim * kLanes * sizeof(Item));
    for_tiles(count, [&](auto height, int q) {
      dense_tile<height.value, false>(scaled + q * padded, padded, keys, dim, scores + q * stride + p * kLanes, stride);
    });
  }

  for (int q = 0; q < count; q++) {
    float* row = scores + q * stride;
    for (int t = oldest_seen(q / queries.heads) - origin - 1; t >= 0; t--) row[t] = -kInfinity;
    for (int t = newest_seen(q / queries.heads) + 1 - origin; t < span; t++) row[t] = -kInfinity;
    scaled[q] = exponentiate(row, span, maximum(row, span), 1, row);  // the queries are spent: keep the totals there
  }

  for (int p = 0; p < page_count; p++) {
    const Item* values = page_of<Item>(cache, pages[p]) + dim * kLanes;
    for (int d = 0; d < padded; d += kLanes) {
      if (p + 1 < page_count)
        prefetch(page_of<Item>(cache, pages[p + 1]) + (dim + d) * kLanes, kLanes * kLanes * sizeof(Item));
      for_tiles(count, [&](auto height, int q) {
        dense_tile<height.value, true>(scores + q * stride + p * kLanes, stride, values + d * kLanes, kLanes,
                                       mixed + q * padded + d, padded);
      });
    }
  }

  for (int q = 0; q < count; q++) {
    float* out = queries.out + q / queries.heads * queries.out_stride + q % queries.heads * dim;
    for (int d = 0; d < dim; d += kLanes) store_some(out + d, dim - d, load(mixed + q * padded + d) / splat(scaled[q]));
  }
}

void store_kv(const HeadCache& cache, int page, int slot, const float* key, const float* value) {
  (cache.dtype == Dtype::float16 ? store_kv_as<Half> : store_kv_as<float>)(cache, page, slot, key, value);
}

void attend(const HeadCache& cache, const Queries& queries, float* scratch) {
  (cache.dtype == Dtype::float16 ? attend_as<Half> : attend_as<float>)(cache, queries, scratch);
}
