// The tile for processors that multiply four bytes by four and add them to a lane: `dot(sums, codes, four inputs)`.
// Inputs are signed. Codes are signed too if kSignedCodes, and then those of 8 bits are centered first.

template <int Bits, int Quads> struct DotTile {
  static constexpr int kMostRows = kDotRows;
  static constexpr bool kCentered = kSignedCodes && Bits == 8;

  Words quads[Quads];

  FERRULE_INLINE DotTile(const Words (&codes)[Quads], int) {
    FERRULE_UNROLL for (int q = 0; q < Quads; q++) quads[q] = kCentered ? centered(codes[q]) : codes[q];
  }

  template <int Rows, class Input, class Fetch, class Emit>
  FERRULE_INLINE void multiply(const Input* rows, Fetch fetch, Emit emit) const {
    Words sums[Rows];
    FERRULE_UNROLL for (int r = 0; r < Rows; r++) sums[r] = by_part([&](int) { return kCentered ? Vector{} : repeated(&rows[r].start); });
    FERRULE_UNROLL for (int q = 0; q < Quads; q++) {
      fetch(q);
      const Words codes = kParts == 1 ? quads[q] : by_part([&](int i) { return in_register(quads[q].parts[i]); });
      FERRULE_UNROLL for (int r = 0; r < Rows; r++) {
        FERRULE_UNROLL for (int i = 0; i < kParts; i++) sums[r].parts[i] = dot(sums[r].parts[i], codes.parts[i], rows[r].steps + 4 * q);
      }
    }
    FERRULE_UNROLL for (int r = 0; r < Rows; r++) emit(r, sums[r]);
  }
};
