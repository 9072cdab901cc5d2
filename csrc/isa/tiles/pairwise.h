// The tile for x86 processors without VNNI (see dot.h), which multiply bytes in pairs and saturate at 16 bits.
// Small codes leave room to add several such products before they are widened. Codes of 8 bits go as two halves.

// Compilers would reorder the integer additions, and then spill the sums.
FERRULE_INLINE Vector in_order(Vector sum) {
#ifndef FERRULE_EMULATED
  asm("" : "+v"(sum));
#endif
  return sum;
}

template <int Bits, int Quads> struct PairwiseTile {
  static constexpr int kDigits = Bits == 8 ? 2 : 1, kDigitBits = Bits / kDigits;
  static constexpr int kRun = 32767 / (2 * 127 * ((1 << kDigitBits) - 1));  // the quads that 16 bits can sum
  static constexpr int kMostRows = kDotRows;
  static_assert(Quads % kRun == 0);
  struct Setup { explicit Setup(int) {} };

  Words quads[kDigits][Quads];

  FERRULE_INLINE explicit PairwiseTile(const Words (&codes)[Quads]) {
    FERRULE_UNROLL for (int digit = 0; digit < kDigits; digit++)
      FERRULE_UNROLL for (int q = 0; q < Quads; q++) quads[digit][q] = kDigits == 1 ? codes[q] : bit_field(codes[q], 4 * digit, 4);
  }

  template <int Rows, class Input, class Emit> FERRULE_INLINE void multiply(const Input* rows, Emit emit) const {
    Words sums[Rows];
    FERRULE_UNROLL for (int run = 0; run < kDigits * Quads / kRun; run++) {
      const int digit = run * kRun / Quads, first = run * kRun % Quads;
      Words narrow[Rows];
      FERRULE_UNROLL for (int q = first; q < first + kRun; q++) {
        FERRULE_UNROLL for (int r = 0; r < Rows; r++) {
          const Vector inputs = repeated(rows[r].steps + 4 * q);
          FERRULE_UNROLL for (int i = 0; i < kParts; i++) {
            const Vector products = pair_products(quads[digit][q].parts[i], inputs);
            narrow[r].parts[i] = in_order(q == first ? products : add_narrow(narrow[r].parts[i], products));
          }
        }
      }
      FERRULE_UNROLL for (int r = 0; r < Rows; r++)
        sums[r] = by_part([&](int i) {
          return (run ? sums[r].parts[i] : repeated(&rows[r].start)) + widened(narrow[r].parts[i], 1 << 4 * digit);
        });
      asm volatile("" ::: "memory");  // reading the inputs again costs less than the registers to keep them
    }
    FERRULE_UNROLL for (int r = 0; r < Rows; r++) emit(r, sums[r]);
  }
};
