// AVX-512 with VNNI: 16 lanes are one register.
#include <immintrin.h>

#include "../kernels.h"

// GCC 12 warns about the deliberately undefined registers inside its own intrinsics.
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

namespace ferrule {
namespace {

constexpr int kTileRows = 12;  // enough sums in flight to hide vpdpwssd's latency

struct Floats { __m512 all; };
struct Pairs { __m512i all; };
struct Sums { __m512i all; };

FERRULE_INLINE __m256i load_256(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }
FERRULE_INLINE void store_256(void* to, __m256i value) { _mm256_storeu_si256(static_cast<__m256i*>(to), value); }

FERRULE_INLINE Floats splat(float value) { return {_mm512_set1_ps(value)}; }
FERRULE_INLINE Floats load(const float* from) { return {_mm512_loadu_ps(from)}; }
FERRULE_INLINE Floats load(const Half* from) { return {_mm512_cvtph_ps(load_256(from))}; }
FERRULE_INLINE Floats load(const BFloat16* from) {
  return {_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_256(from)), 16))};
}
FERRULE_INLINE void store(float* to, Floats x) { _mm512_storeu_ps(to, x.all); }
FERRULE_INLINE void store(Half* to, Floats x) { store_256(to, _mm512_cvtps_ph(x.all, _MM_FROUND_TO_NEAREST_INT)); }
FERRULE_INLINE void store(int16_t* to, Floats x) { store_256(to, _mm512_cvtsepi32_epi16(_mm512_cvtps_epi32(x.all))); }

FERRULE_INLINE Floats operator+(Floats a, Floats b) { return {a.all + b.all}; }
FERRULE_INLINE Floats operator-(Floats a, Floats b) { return {a.all - b.all}; }
FERRULE_INLINE Floats operator*(Floats a, Floats b) { return {a.all * b.all}; }
FERRULE_INLINE Floats operator/(Floats a, Floats b) { return {a.all / b.all}; }
FERRULE_INLINE Floats min(Floats a, Floats b) { return {_mm512_min_ps(a.all, b.all)}; }
FERRULE_INLINE Floats max(Floats a, Floats b) { return {_mm512_max_ps(a.all, b.all)}; }
FERRULE_INLINE Floats fma(Floats a, Floats b, Floats c) { return {_mm512_fmadd_ps(a.all, b.all, c.all)}; }
FERRULE_INLINE Floats nearest(Floats x) { return {x.all + 0x1.8p23f - 0x1.8p23f}; }
FERRULE_INLINE Floats power_of_two(Floats whole) {
  return {_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtps_epi32(whole.all + 127.f), 23))};
}
FERRULE_INLINE Floats zero_unless_above(Floats x, Floats limit, Floats value) {
  return {_mm512_maskz_mov_ps(_mm512_cmp_ps_mask(x.all, limit.all, _CMP_GT_OQ), value.all)};
}

FERRULE_INLINE Pairs load_pairs(const int8_t* from) { return {_mm512_cvtepi8_epi16(load_256(from))}; }
FERRULE_INLINE Sums no_sums() { return {_mm512_setzero_si512()}; }
FERRULE_INLINE Floats to_floats(Sums sums) { return {_mm512_cvtepi32_ps(sums.all)}; }
FERRULE_INLINE void add_products(Sums& sums, Pairs weights, const int16_t* two_inputs) {
  int32_t both;
  __builtin_memcpy(&both, two_inputs, sizeof both);
  sums.all = _mm512_dpwssd_epi32(sums.all, weights.all, _mm512_set1_epi32(both));
}

#include "../ops/all.h"

}  // namespace

extern const Kernels kAvx512 = kernels_named("avx512");

}  // namespace ferrule
