// NEON with matrix products of bytes, as on Graviton 3 and Apple's M2: one takes 2 rows by 2 outputs by 8 inputs.
#include <arm_neon.h>

#include "../kernels.h"

namespace ferrule {
namespace {

#include "neon_dotprod.h"

template <int Bits, int Quads> struct CodeTile : DotTile<Bits, Quads> {
  using Base = DotTile<Bits, Quads>;

  int8x16_t octets[Quads / 2][2 * kParts];  // each has two outputs' codes for eight inputs

  FERRULE_INLINE CodeTile(const Words (&codes)[Quads], int rows) : Base(codes, rows) {
    if (rows == 1) return;
    FERRULE_UNROLL for (int q = 0; q < Quads; q += 2) {
      FERRULE_UNROLL for (int i = 0; i < kParts; i++) {
        const Vector first = this->quads[q].parts[i], second = this->quads[q + 1].parts[i];
        octets[q / 2][2 * i] = int8x16_t(vzip1q_u32(first, second));
        octets[q / 2][2 * i + 1] = int8x16_t(vzip2q_u32(first, second));
      }
    }
  }

  template <int Rows, class Input, class Fetch, class Emit>
  FERRULE_INLINE void multiply(const Input* rows, Fetch fetch, Emit emit) const {
    if constexpr (Rows == 1) {
      Base::template multiply<Rows>(rows, fetch, emit);
    } else {
      int32x4_t sums[Rows / 2][2 * kParts];  // each has two outputs of one row, and then of the next
      FERRULE_UNROLL for (int r = 0; r < Rows; r += 2) {
        const int32x4_t starts = Base::kCentered ? vdupq_n_s32(0) : vcombine_s32(vdup_n_s32(rows[r].start), vdup_n_s32(rows[r + 1].start));
        FERRULE_UNROLL for (int32x4_t& each : sums[r / 2]) each = starts;
      }
      FERRULE_UNROLL for (int q = 0; q < Quads; q += 2) {
        fetch(q), fetch(q + 1);
        FERRULE_UNROLL for (int r = 0; r < Rows; r += 2) {
          const int8x16_t inputs = vcombine_s8(vld1_s8(rows[r].steps + 4 * q), vld1_s8(rows[r + 1].steps + 4 * q));
          FERRULE_UNROLL for (int i = 0; i < 2 * kParts; i++) sums[r / 2][i] = vmmlaq_s32(sums[r / 2][i], inputs, octets[q / 2][i]);
        }
      }
      FERRULE_UNROLL for (int r = 0; r < Rows; r++)
        emit(r, by_part([&](int i) {
          const int64x2_t low = int64x2_t(sums[r / 2][2 * i]), high = int64x2_t(sums[r / 2][2 * i + 1]);
          return Vector(r % 2 ? vzip2q_s64(low, high) : vzip1q_s64(low, high));
        }));
    }
  }
};

#include "../ops/all.h"

}  // namespace

extern const Kernels kI8Mm = kernels_named("i8mm");

}  // namespace ferrule
