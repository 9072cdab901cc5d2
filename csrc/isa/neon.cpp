// NEON, which every 64-bit Arm processor has.
#include <arm_neon.h>

#include "../kernels.h"

namespace ferrule {
namespace {

#include "neon.h"

constexpr Dtype kEightBits = Dtype::int8;

// Two products fit 16 bits, because no input is -128.
FERRULE_INLINE Vector dot(Vector sums, Vector codes, const int8_t* inputs) {
  const int8x16_t a = int8x16_t(codes), b = int8x16_t(repeated(inputs));
  return Vector(vpadalq_s16(int32x4_t(sums), vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b))));
}

#include "tiles/dot.h"
template <int Bits, int Quads> using CodeTile = DotTile<Bits, Quads>;

#include "../ops/all.h"

}  // namespace

extern const Kernels kNeon = kernels_named("neon");

}  // namespace ferrule
