// The tile of formats/bounded.h for x86 without VNNI. A run is summed in 16 bits, which may wrap on the way: its end always fits.

constexpr int kRunQuads = 4, kRunsInLane = kGroup / 4 / kRunQuads;

struct NarrowInput : InputGroup<kGroup> {
  uint16_t run_starts[kRunsInLane][2];  // what `start` is to the whole group
};

// It reads the codes where they are stored.
struct NarrowTile {
  static constexpr int kMostRows = kParts == 1 ? kDotRows : 3;  // two sums a row, and room for the factors

  const Codes<8, kGroup>& stored;

  template <int Rows, class Fetch, class Emit> FERRULE_INLINE void multiply(const NarrowInput* rows, Fetch fetch, Emit emit) const {
    Words sums[Rows];
    FERRULE_UNROLL for (int run = 0; run < kRunsInLane; run++) {
      Words narrow[Rows];
      FERRULE_UNROLL for (int q = run * kRunQuads; q < (run + 1) * kRunQuads; q++) {
        fetch(q);
        const Words codes = by_part([&](int i) { return in_register(stored.quad(q).parts[i]); });
        FERRULE_UNROLL for (int r = 0; r < Rows; r++) {
          const Vector inputs = repeated(rows[r].steps + 4 * q);
          FERRULE_UNROLL for (int i = 0; i < kParts; i++) {
            const Vector before = q % kRunQuads ? narrow[r].parts[i] : repeated(rows[r].run_starts[run]);
            narrow[r].parts[i] = in_register(add_narrow(before, pair_products(codes.parts[i], inputs)));
          }
        }
      }
      FERRULE_UNROLL for (int r = 0; r < Rows; r++)
        sums[r] = by_part([&](int i) { return in_register(widened(narrow[r].parts[i], 1) + (run ? sums[r].parts[i] : Vector{})); });
    }
    FERRULE_UNROLL for (int r = 0; r < Rows; r++) emit(r, sums[r]);
  }
};

struct NarrowGroups : Grouped<Scaled<8, 128, kGroup>, NarrowTile, NarrowInput> {
  FERRULE_INLINE static void prepare_group(const Floats (&values)[kGroup / kLanes], float peak, const Block& block, int row, int group) {
    Grouped::prepare_group(values, peak, block, row, group);
    NarrowInput& to = inputs_of(block)[group * block.rows + row];
    __m128i pairs[kRunsInLane];  // each pair of steps times the code of 0
    FERRULE_UNROLL for (int run = 0; run < kRunsInLane; run++)
      pairs[run] = _mm_maddubs_epi16(_mm_set1_epi8(char(128)), _mm_loadu_si128(reinterpret_cast<const __m128i*>(to.steps) + run));
    const auto halved = [](__m128i a, __m128i b) { return _mm_add_epi16(_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)); };
    const __m128i sums = halved(halved(pairs[0], pairs[2]), halved(pairs[1], pairs[3]));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to.run_starts), _mm_sub_epi16(_mm_setzero_si128(), sums));
  }
};
