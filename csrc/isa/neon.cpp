// NEON on 64-bit Arm: 16 lanes are four registers.
#include <arm_neon.h>

#include "../kernels.h"

namespace ferrule {
namespace {

constexpr int kTileRows = 6;  // 24 sums, 4 weights and the inputs fit the 32 registers

struct Floats { float32x4_t a, b, c, d; };
struct Pairs { int16x8x2_t low, high; };  // for eight outputs each: the first input's weights, and the second's
struct Sums { int32x4_t a, b, c, d; };

template <class Op> FERRULE_INLINE Floats each(Floats x, Floats y, Op op) {
  return {op(x.a, y.a), op(x.b, y.b), op(x.c, y.c), op(x.d, y.d)};
}
template <class Op> FERRULE_INLINE Floats by_offset(Op op) { return {op(0), op(4), op(8), op(12)}; }
template <class Op> FERRULE_INLINE void with_offsets(Floats x, Op op) { op(0, x.a), op(4, x.b), op(8, x.c), op(12, x.d); }

FERRULE_INLINE Floats splat(float value) { return by_offset([&](int) { return vdupq_n_f32(value); }); }
FERRULE_INLINE Floats load(const float* from) { return by_offset([&](int i) { return vld1q_f32(from + i); }); }
FERRULE_INLINE Floats load(const Half* from) {
  return by_offset([&](int i) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from[i].bits))); });
}
FERRULE_INLINE Floats load(const BFloat16* from) {
  return by_offset([&](int i) { return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(&from[i].bits), 16)); });
}
FERRULE_INLINE void store(float* to, Floats x) { with_offsets(x, [&](int i, auto v) { vst1q_f32(to + i, v); }); }
FERRULE_INLINE void store(Half* to, Floats x) {
  with_offsets(x, [&](int i, auto v) { vst1_u16(&to[i].bits, vreinterpret_u16_f16(vcvt_f16_f32(v))); });
}
FERRULE_INLINE void store(int16_t* to, Floats x) {
  with_offsets(x, [&](int i, auto v) { vst1_s16(to + i, vqmovn_s32(vcvtnq_s32_f32(v))); });
}

FERRULE_INLINE Floats operator+(Floats x, Floats y) { return each(x, y, [](auto a, auto b) { return a + b; }); }
FERRULE_INLINE Floats operator-(Floats x, Floats y) { return each(x, y, [](auto a, auto b) { return a - b; }); }
FERRULE_INLINE Floats operator*(Floats x, Floats y) { return each(x, y, [](auto a, auto b) { return a * b; }); }
FERRULE_INLINE Floats operator/(Floats x, Floats y) { return each(x, y, [](auto a, auto b) { return a / b; }); }
FERRULE_INLINE Floats min(Floats x, Floats y) { return each(x, y, [](auto a, auto b) { return vminnmq_f32(a, b); }); }
FERRULE_INLINE Floats max(Floats x, Floats y) { return each(x, y, [](auto a, auto b) { return vmaxnmq_f32(a, b); }); }
FERRULE_INLINE Floats fma(Floats x, Floats y, Floats z) {
  return {vfmaq_f32(z.a, x.a, y.a), vfmaq_f32(z.b, x.b, y.b), vfmaq_f32(z.c, x.c, y.c), vfmaq_f32(z.d, x.d, y.d)};
}
FERRULE_INLINE Floats nearest(Floats x) { return each(x, x, [](auto a, auto) { return vrndnq_f32(a); }); }
FERRULE_INLINE Floats power_of_two(Floats whole) {
  return each(whole, splat(127), [](auto a, auto bias) { return vreinterpretq_f32_s32(vshlq_n_s32(vcvtq_s32_f32(a + bias), 23)); });
}
FERRULE_INLINE Floats zero_unless_above(Floats x, Floats limit, Floats value) {
  const Floats above = each(x, limit, [](auto a, auto b) { return vreinterpretq_f32_u32(vcgtq_f32(a, b)); });
  return each(above, value, [](auto a, auto b) { return vbslq_f32(vreinterpretq_u32_f32(a), b, vdupq_n_f32(0)); });
}

FERRULE_INLINE Pairs load_pairs(const int8_t* from) {
  const int8x16x2_t both = vld2q_s8(from);
  return {{{vmovl_s8(vget_low_s8(both.val[0])), vmovl_s8(vget_low_s8(both.val[1]))}},
          {{vmovl_high_s8(both.val[0]), vmovl_high_s8(both.val[1])}}};
}
FERRULE_INLINE Sums no_sums() { return {vdupq_n_s32(0), vdupq_n_s32(0), vdupq_n_s32(0), vdupq_n_s32(0)}; }
FERRULE_INLINE Floats to_floats(Sums sums) {
  return {vcvtq_f32_s32(sums.a), vcvtq_f32_s32(sums.b), vcvtq_f32_s32(sums.c), vcvtq_f32_s32(sums.d)};
}
FERRULE_INLINE void add_products(Sums& sums, Pairs weights, const int16_t* two_inputs) {
  int32_t both;
  __builtin_memcpy(&both, two_inputs, sizeof both);
  const int16x4_t inputs = vreinterpret_s16_s32(vdup_n_s32(both));
  const auto add = [&](int32x4_t& low, int32x4_t& high, int16x8x2_t w) {
    low = vmlal_lane_s16(vmlal_lane_s16(low, vget_low_s16(w.val[0]), inputs, 0), vget_low_s16(w.val[1]), inputs, 1);
    high = vmlal_high_lane_s16(vmlal_high_lane_s16(high, w.val[0], inputs, 0), w.val[1], inputs, 1);
  };
  add(sums.a, sums.b, weights.low);
  add(sums.c, sums.d, weights.high);
}

#include "../ops/all.h"

}  // namespace

extern const Kernels kNeon = kernels_named("neon");

}  // namespace ferrule
