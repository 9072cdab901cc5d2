// A format of 8 bits in groups of 64, whose many rows go through the tile registers, 16 at a time. The sums and their
// order are those of `Format`, so a row's bits do not depend on which of the two took it.
//
// A step is one group for 16 rows. Its sums must leave the tile registers to be scaled, which takes longer than the product.
// So three steps are in flight: one is multiplied, one is stored, and one is scaled. With smaller groups, VNNI is as fast.

template <class Format> struct InTileRegisters : Format {
  using Format::kInputs, Format::kQuads, Format::kGroupBytes;
  using Span = typename Format::Span;
  static_assert(kQuads == kRegisterRows && Format::kSpan == kInputs && !Format::kHasMinimum);

  static constexpr int kLeastRows = 12;
  static constexpr unsigned kUnpackedAhead = 2, kRing = 8;  // in groups

  struct alignas(64) Inputs {
    int8_t steps[kRegisterRows][kInputs];
    float scales[kRegisterRows];
  };
  struct Weights {
    Words quads[kQuads];  // signed
    Floats scale;
  };
  struct Place {
    size_t group = 0, tile = 0;
    FERRULE_INLINE void advance(size_t tiles) { if (++tile == tiles) tile = 0, group++; }
  };

  // A prepared block of many rows is Inputs [group][tile].
  static size_t prepared_bytes(int rows, int inputs) {
    if (rows < kLeastRows) return Format::prepared_bytes(rows, inputs);
    return sizeof(Inputs) * ceil_div(rows, kRegisterRows) * ceil_div(inputs, kInputs);
  }

  FERRULE_INLINE static void prepare_group(const Floats (&values)[kInputs / kLanes], float peak, const Block& block, int row, int group) {
    if (block.rows < kLeastRows) return Format::prepare_group(values, peak, block, row, group);
    Inputs& to = static_cast<Inputs*>(block.prepared)[group * ceil_div(block.rows, kRegisterRows) + row / kRegisterRows];
    const int own = row % kRegisterRows;
    to.scales[own] = round_inputs(values, peak, to.steps[own]).scale;
    // What was left in the spare rows could be subnormal, and slow.
    if (row + 1 == block.rows) for (int r = own + 1; r < kRegisterRows; r++) to.scales[r] = 0;
  }

  FERRULE_INLINE static void unpack(const Span& span, Weights& to) {
    FERRULE_UNROLL for (int q = 0; q < kQuads; q++) to.quads[q] = centered(Format::quad(span, 0, q));
    to.scale = load(span.header.scales);
  }

  // Two sets of registers take turns. The intrinsics take only literal numbers.
  template <int Set> FERRULE_INLINE static void start_product(const Inputs& in, const Weights& weights, bool new_weights) {
    if constexpr (Set == 0) {
      _tile_zero(0);
      _tile_stream_loadd(2, in.steps, kRegisterBytes);
      if (new_weights) _tile_loadd(4, weights.quads, kRegisterBytes);
      _tile_dpbssd(0, 2, 4);
    } else {
      _tile_zero(1);
      _tile_stream_loadd(3, in.steps, kRegisterBytes);
      if (new_weights) _tile_loadd(5, weights.quads, kRegisterBytes);
      _tile_dpbssd(1, 3, 5);
    }
  }

  template <int Set> FERRULE_INLINE static void store_sums(Words* to) {
    if constexpr (Set == 0) _tile_stored(0, to, kRegisterBytes);
    else _tile_stored(1, to, kRegisterBytes);
    sync_memory(to);
  }

  FERRULE_INLINE static void add_sums(const Words* sums, const Inputs& in, Floats scale, float* totals) {
    FERRULE_UNROLL for (int r = 0; r < kRegisterRows; r++)
      store(totals + r * kLanes, fma(to_floats(sums[r]), scale * splat(in.scales[r]), load(totals + r * kLanes)));
  }

  static void multiply(const Matrix& matrix, const int* chosen, int count, const Block& block, float* totals) {
    if (block.rows < kLeastRows) return Format::multiply(matrix, chosen, count, block, totals);
    shape_registers();
    const char* panel = panel_of(matrix, *chosen);
    const Span* spans = reinterpret_cast<const Span*>(panel);
    const size_t groups = ceil_div(matrix.inputs, kInputs), tiles = ceil_div(block.rows, kRegisterRows);
    for (size_t r = 0; r < tiles * kRegisterRows; r++) store(totals + r * kLanes, splat(0));
    Weights ring[kRing];
    Words sums[2][kRegisterRows];
    for (size_t g = 0; g < kUnpackedAhead && g < groups; g++) unpack(spans[g], ring[g]);
    sync_memory(ring);

    const Inputs *to_multiply = static_cast<const Inputs*>(block.prepared), *to_scale = to_multiply, *end = to_multiply + groups * tiles;
    const char *fetched = panel + kBytesAhead, *due = fetched;
    const size_t bytes_per_step = (kGroupBytes + tiles - 1) / tiles;
    Place multiplied, scaled;
    const auto multiply_next = [&](auto set) FERRULE_ALWAYS_INLINE {
      if (to_multiply == end) return;
      start_product<set.value>(*to_multiply++, ring[multiplied.group % kRing], multiplied.tile < 2);
      for (due += bytes_per_step; fetched < due; fetched += 64) __builtin_prefetch(fetched, 0, kIntoL2);
      const size_t upcoming = multiplied.group + kUnpackedAhead;
      if (multiplied.tile == 0 && upcoming < groups) unpack(spans[upcoming], ring[upcoming % kRing]);
      multiplied.advance(tiles);
    };
    // Returns whether steps are left.
    const auto step = [&](auto set) FERRULE_ALWAYS_INLINE {
      multiply_next(set);
      store_sums<1 - set.value>(sums[1 - set.value]);
      add_sums(sums[set.value], *to_scale++, ring[scaled.group % kRing].scale, totals + scaled.tile * kRegisterRows * kLanes);
      scaled.advance(tiles);
      return to_scale < end;
    };
    multiply_next(Count<0>{});
    multiply_next(Count<1>{});
    store_sums<0>(sums[0]);
    while (step(Count<0>{}) && step(Count<1>{})) {}
  }
};
