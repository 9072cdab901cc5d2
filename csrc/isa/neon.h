// The vector types of NEON on 64-bit Arm: 16 lanes are four registers.

constexpr int kTileRows = 6;  // 24 sums, 4 weights and the inputs fit the 32 registers
constexpr int kDotRows = 4;
constexpr bool kSignedCodes = true;

struct Floats { float32x4_t a, b, c, d; };
struct Pairs { int16x8x2_t low, high; };  // for eight outputs each: the first input's weights, and the second's
using Vector = uint32x4_t;

#include "words.h"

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
FERRULE_INLINE Floats load(const int8_t* from) {
  const int16x8_t low = vmovl_s8(vld1_s8(from)), high = vmovl_s8(vld1_s8(from + 8));
  return {vcvtq_f32_s32(vmovl_s16(vget_low_s16(low))), vcvtq_f32_s32(vmovl_high_s16(low)),
          vcvtq_f32_s32(vmovl_s16(vget_low_s16(high))), vcvtq_f32_s32(vmovl_high_s16(high))};
}
FERRULE_INLINE void store(float* to, Floats x) { with_offsets(x, [&](int i, auto v) { vst1q_f32(to + i, v); }); }
FERRULE_INLINE void store(Half* to, Floats x) {
  with_offsets(x, [&](int i, auto v) { vst1_u16(&to[i].bits, vreinterpret_u16_f16(vcvt_f16_f32(v))); });
}
FERRULE_INLINE void store(int16_t* to, Floats x) {
  with_offsets(x, [&](int i, auto v) { vst1_s16(to + i, vqmovn_s32(vcvtnq_s32_f32(v))); });
}
FERRULE_INLINE void store(int8_t* to, Floats x) {
  const auto narrow = [](auto low, auto high) { return vqmovn_s16(vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(low)), vcvtnq_s32_f32(high))); };
  vst1q_s8(to, vcombine_s8(narrow(x.a, x.b), narrow(x.c, x.d)));
}
FERRULE_INLINE void store(uint8_t* to, Floats x) {
  const auto narrow = [](auto low, auto high) { return vqmovun_s16(vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(low)), vcvtnq_s32_f32(high))); };
  vst1q_u8(to, vcombine_u8(narrow(x.a, x.b), narrow(x.c, x.d)));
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
FERRULE_INLINE Floats times_power_of_two(Floats x, Floats whole) {
  return x * each(whole, splat(127), [](auto a, auto bias) { return vreinterpretq_f32_s32(vshlq_n_s32(vcvtq_s32_f32(a + bias), 23)); });
}
FERRULE_INLINE Floats zero_unless_above(Floats x, Floats limit, Floats value) {
  const Floats above = each(x, limit, [](auto a, auto b) { return vreinterpretq_f32_u32(vcgtq_f32(a, b)); });
  return each(above, value, [](auto a, auto b) { return vbslq_f32(vreinterpretq_u32_f32(a), b, vdupq_n_f32(0)); });
}
template <int Distance> FERRULE_INLINE Floats exchanged(Floats x) {
  if (Distance >= 4) return Distance == 8 ? Floats{x.c, x.d, x.a, x.b} : Floats{x.b, x.a, x.d, x.c};
  return each(x, x, [](auto a, auto) { return Distance == 2 ? vextq_f32(a, a, 2) : vrev64q_f32(a); });
}

FERRULE_INLINE Floats to_floats(const Words& sums) { return by_offset([&](int i) { return vcvtq_f32_s32(int32x4_t(sums.parts[i / 4])); }); }
FERRULE_INLINE Words whole_numbers(Floats x) {
  return {{Vector(vcvtnq_s32_f32(x.a)), Vector(vcvtnq_s32_f32(x.b)), Vector(vcvtnq_s32_f32(x.c)), Vector(vcvtnq_s32_f32(x.d))}};
}
FERRULE_INLINE Vector dot_shorts(Vector sums, Vector a, Vector b) {
  const int16x8_t x = int16x8_t(a), y = int16x8_t(b);
  return sums + Vector(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
}
FERRULE_INLINE Vector look_up(const uint8_t (&table)[16], Vector codes) { return Vector(vqtbl1q_u8(vld1q_u8(table), uint8x16_t(codes))); }
FERRULE_INLINE Pairs load_pairs(const int8_t* from) {
  const int8x16x2_t both = vld2q_s8(from);
  return {{{vmovl_s8(vget_low_s8(both.val[0])), vmovl_s8(vget_low_s8(both.val[1]))}},
          {{vmovl_high_s8(both.val[0]), vmovl_high_s8(both.val[1])}}};
}
FERRULE_INLINE void add_products(Words& sums, Pairs weights, const int16_t* two_inputs) {
  const int16x4_t inputs = vget_low_s16(int16x8_t(repeated(two_inputs)));
  const auto add = [&](Vector& low, Vector& high, int16x8x2_t w) {
    low = Vector(vmlal_lane_s16(vmlal_lane_s16(int32x4_t(low), vget_low_s16(w.val[0]), inputs, 0), vget_low_s16(w.val[1]), inputs, 1));
    high = Vector(vmlal_high_lane_s16(vmlal_high_lane_s16(int32x4_t(high), w.val[0], inputs, 0), w.val[1], inputs, 1));
  };
  add(sums.parts[0], sums.parts[1], weights.low);
  add(sums.parts[2], sums.parts[3], weights.high);
}
