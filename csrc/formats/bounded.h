// The rotated format with slightly coarser steps, so that products can be summed in 16 bits. That is for x86 without VNNI.
//
// Sixteen neighbouring inputs are two runs of eight: the first pair of each quad, and the second. A run's products sum to no more
// than the length of its weights times the length of its activations, and each group's scale keeps those lengths short enough.
// A pair is multiplied by codes of up to 255 and saturates, so its two activations also sum to at most 128 steps.

constexpr int kLongestWeights = 196, kLongestInputs = 167;
static_assert(kLongestWeights * kLongestInputs <= 32767);

// Rounding adds up to sqrt(8) / 2 to a length, and a float16 scale up to 0.1 more.
constexpr float peak_per_length(int longest) { return 127 / (longest - 1.6f); }

// Each lane gets the sum over its run.
FERRULE_INLINE Floats run_sums(Floats values) {
  values = values + exchanged<8>(values);
  values = values + exchanged<4>(values);
  return values + exchanged<1>(values);
}

struct BoundedRange {
  static Floats weights_peak(const Floats (&columns)[kGroup]) {
    Floats most = splat(0);
    for (int run = 0; run < kGroup / 8; run++) {
      const Floats* first = columns + run / 2 * 16 + run % 2 * 2;
      const auto pair = [&](int q) { return first[4 * q] * first[4 * q] + first[4 * q + 1] * first[4 * q + 1]; };
      most = max((pair(0) + pair(1)) + (pair(2) + pair(3)), most);
    }
    float lengths[kLanes];
    store(lengths, most);
    for (float& each : lengths) each = __builtin_sqrtf(each);
    constexpr float kSubnormalError = 127 * 0x1p-25f;  // a tiny float16 scale may be rounded down by much of itself
    return max(load(lengths) * splat(peak_per_length(kLongestWeights)), FullRange::weights_peak(columns)) + splat(kSubnormalError);
  }

  FERRULE_INLINE static float inputs_peak(const Floats (&values)[kGroup / kLanes]) {
    constexpr float kShrink = peak_per_length(kLongestInputs) * peak_per_length(kLongestInputs);
    Floats most = splat(1e-30f);  // of squares
    FERRULE_UNROLL for (const Floats& each : values) {
      const Floats squares = each * each, pairs = each + exchanged<1>(each);
      most = max(max(max(squares, pairs * pairs), run_sums(squares) * splat(kShrink)), most);
    }
    return __builtin_sqrtf(max_of(most));
  }
};

#ifdef FERRULE_NARROW_SUMS
#include "../isa/tiles/narrow.h"
using Bounded = RotatedInto<NarrowGroups, BoundedRange>;
#else
using Bounded = RotatedInto<RotatedGroups, BoundedRange>;
#endif
