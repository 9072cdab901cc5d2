// The vector types of AVX-512: 16 lanes are one register.

// GCC 12 warns about the deliberately undefined registers inside its own intrinsics.
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

constexpr int kTileRows = 12;  // enough sums in flight to hide vpdpwssd's latency

struct Floats { __m512 all; };
struct Pairs { __m512i all; };
using Vector = uint32_t __attribute__((vector_size(64)));

#include "words.h"

FERRULE_INLINE __m128i load_128(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }
FERRULE_INLINE __m256i load_256(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }
FERRULE_INLINE void store_256(void* to, __m256i value) { _mm256_storeu_si256(static_cast<__m256i*>(to), value); }

FERRULE_INLINE Floats splat(float value) { return {_mm512_set1_ps(value)}; }
FERRULE_INLINE Floats load(const float* from) { return {_mm512_loadu_ps(from)}; }
FERRULE_INLINE Floats load(const Half* from) { return {_mm512_cvtph_ps(load_256(from))}; }
FERRULE_INLINE Floats load(const BFloat16* from) {
  return {_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_256(from)), 16))};
}
FERRULE_INLINE Floats load(const int8_t* from) { return {_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(load_128(from)))}; }
FERRULE_INLINE void store(float* to, Floats x) { _mm512_storeu_ps(to, x.all); }
FERRULE_INLINE void store(Half* to, Floats x) { store_256(to, _mm512_cvtps_ph(x.all, _MM_FROUND_TO_NEAREST_INT)); }
FERRULE_INLINE void store(int16_t* to, Floats x) { store_256(to, _mm512_cvtsepi32_epi16(_mm512_cvtps_epi32(x.all))); }
FERRULE_INLINE void store(int8_t* to, Floats x) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtsepi32_epi8(_mm512_cvtps_epi32(x.all)));
}
FERRULE_INLINE void store(uint8_t* to, Floats x) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtusepi32_epi8(_mm512_cvtps_epi32(x.all)));
}

FERRULE_INLINE Floats operator+(Floats a, Floats b) { return {a.all + b.all}; }
FERRULE_INLINE Floats operator-(Floats a, Floats b) { return {a.all - b.all}; }
FERRULE_INLINE Floats operator*(Floats a, Floats b) { return {a.all * b.all}; }
FERRULE_INLINE Floats operator/(Floats a, Floats b) { return {a.all / b.all}; }
FERRULE_INLINE Floats min(Floats a, Floats b) { return {_mm512_min_ps(a.all, b.all)}; }
FERRULE_INLINE Floats max(Floats a, Floats b) { return {_mm512_max_ps(a.all, b.all)}; }
FERRULE_INLINE Floats fma(Floats a, Floats b, Floats c) { return {_mm512_fmadd_ps(a.all, b.all, c.all)}; }
FERRULE_INLINE Floats nearest(Floats x) { return {_mm512_roundscale_ps(x.all, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)}; }
FERRULE_INLINE Floats times_power_of_two(Floats x, Floats whole) { return {_mm512_scalef_ps(x.all, whole.all)}; }
FERRULE_INLINE Floats zero_unless_above(Floats x, Floats limit, Floats value) {
  return {_mm512_maskz_mov_ps(_mm512_cmp_ps_mask(x.all, limit.all, _CMP_GT_OQ), value.all)};
}
template <int Distance> FERRULE_INLINE Floats exchanged(Floats x) {
  constexpr int kOrder = Distance == 2 || Distance == 8 ? 0b01001110 : 0b10110001;
  return {Distance >= 4 ? _mm512_shuffle_f32x4(x.all, x.all, kOrder) : _mm512_shuffle_ps(x.all, x.all, kOrder)};
}

FERRULE_INLINE Floats to_floats(const Words& sums) { return {_mm512_cvtepi32_ps(__m512i(sums.parts[0]))}; }
FERRULE_INLINE Words whole_numbers(Floats x) { return {{Vector(_mm512_cvtps_epi32(x.all))}}; }
FERRULE_INLINE Vector look_up(const uint8_t (&table)[16], Vector codes) {
  return Vector(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load_128(table)), __m512i(codes)));
}
FERRULE_INLINE Pairs load_pairs(const int8_t* from) { return {_mm512_cvtepi8_epi16(load_256(from))}; }
