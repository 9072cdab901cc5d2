// The tile for x86 processors without VNNI, which multiply bytes in pairs and saturate at 16 bits.
// Small codes leave room to add several such products before they are widened. Codes of 8 bits go as two halves.

template <int Bits, int Quads> struct PairwiseTile {
  static constexpr int kDigits = Bits == 8 ? 2 : 1, kDigitBits = Bits / kDigits;
  static constexpr int kLongestRun = 32767 / (2 * 127 * ((1 << kDigitBits) - 1));  // the quads that 16 bits can sum
  static constexpr int kRun = kLongestRun < Quads ? kLongestRun : Quads;
  static constexpr int kMostRows = kDotRows;
  static_assert(Quads % kRun == 0);

  Words quads[kDigits][Quads];

  FERRULE_INLINE PairwiseTile(const Words (&codes)[Quads], int) {
    FERRULE_UNROLL for (int digit = 0; digit < kDigits; digit++)
      FERRULE_UNROLL for (int q = 0; q < Quads; q++) quads[digit][q] = kDigits == 1 ? codes[q] : bit_field(codes[q], 4 * digit, 4);
  }

  template <int Run, int Rows, class Input, class Fetch>
  FERRULE_INLINE void add_runs(const Input* rows, Fetch fetch, Words (&sums)[Rows]) const {
    constexpr int kDigit = Run * kRun / Quads, kFirst = Run * kRun % Quads;
    Words narrow[Rows];
    FERRULE_UNROLL for (int q = kFirst; q < kFirst + kRun; q++) {
      if (kDigit == 0) fetch(q);
      const Words codes = by_part([&](int i) { return in_register(quads[kDigit][q].parts[i]); });
      FERRULE_UNROLL for (int r = 0; r < Rows; r++) {
        const Vector inputs = repeated(rows[r].steps + 4 * q);
        FERRULE_UNROLL for (int i = 0; i < kParts; i++) {
          const Vector products = pair_products(codes.parts[i], inputs);
          narrow[r].parts[i] = in_register(q == kFirst ? products : add_narrow(narrow[r].parts[i], products));
        }
      }
    }
    FERRULE_UNROLL for (int r = 0; r < Rows; r++)
      sums[r] = by_part([&](int i) { return (Run ? sums[r].parts[i] : repeated(&rows[r].start)) + widened(narrow[r].parts[i], 1 << 4 * kDigit); });
    if constexpr (Run + 1 < kDigits * Quads / kRun) {
      asm volatile("" ::: "memory");  // reading the inputs again costs less than the registers to keep them
      add_runs<Run + 1>(rows, fetch, sums);
    }
  }

  template <int Rows, class Input, class Fetch, class Emit>
  FERRULE_INLINE void multiply(const Input* rows, Fetch fetch, Emit emit) const {
    Words sums[Rows];
    add_runs<0>(rows, fetch, sums);
    FERRULE_UNROLL for (int r = 0; r < Rows; r++) emit(r, sums[r]);
  }
};
