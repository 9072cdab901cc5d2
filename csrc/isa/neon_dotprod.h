// NEON with Arm's dot products.

#include "neon.h"

constexpr Dtype kEightBits = Dtype::int8_rotated;

FERRULE_INLINE Vector dot(Vector sums, Vector codes, const int8_t* inputs) {
  return Vector(vdotq_s32(int32x4_t(sums), int8x16_t(codes), int8x16_t(repeated(inputs))));
}

#include "tiles/dot.h"
