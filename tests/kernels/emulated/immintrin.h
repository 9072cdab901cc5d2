// Stands in for the compiler's header, so that the x86 kernels run on any processor through SIMDe.
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>

#include "amx.h"

// What SIMDe 0.7 lacks or rounds differently, lane by lane.
template <class Result, class To, class From, class Source, class Convert> Result convert_lanes(Source source, Convert convert) {
  From from[sizeof source / sizeof(From)];
  To to[sizeof(Result) / sizeof(To)];
  Result result;
  __builtin_memcpy(from, &source, sizeof from);
  for (unsigned i = 0; i < sizeof to / sizeof(To); i++) to[i] = convert(from[i]);
  __builtin_memcpy(&result, to, sizeof to);
  return result;
}
#define CONVERT(Result, To, From, source, lane) (convert_lanes<Result, To, From>(source, [](From x) { return To(lane); }))

#undef _mm256_cvtph_ps
#undef _mm256_cvtps_ph
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_cvtps_epi32
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtepi8_epi32
#undef _mm512_cvtusepi32_epi8
#undef _mm512_cvtepu16_epi32
#undef _mm512_dpwssd_epi32
#undef _mm512_madd_epi16
#undef _mm512_roundscale_ps
#undef _mm512_scalef_ps
#undef _mm512_shuffle_ps
#define _MM_FROUND_NO_EXC SIMDE_MM_FROUND_NO_EXC
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm256_cvtph_ps(a) CONVERT(__m256, float, _Float16, a, x)
#define _mm256_cvtps_ph(a, rounding) CONVERT(__m128i, _Float16, float, a, x)
#define _mm512_cvtph_ps(a) CONVERT(__m512, float, _Float16, a, x)
#define _mm512_cvtps_ph(a, rounding) CONVERT(__m256i, _Float16, float, a, x)
#define _mm512_cvtps_epi32(a) CONVERT(__m512i, int32_t, float, a, __builtin_rintf(x))
#define _mm512_cvtepi32_ps(a) CONVERT(__m512, float, int32_t, a, x)
#define _mm512_cvtepi8_epi32(a) CONVERT(__m512i, int32_t, int8_t, a, x)
#define _mm512_cvtusepi32_epi8(a) CONVERT(__m128i, uint8_t, uint32_t, a, x < 255 ? x : 255)
#define _mm512_roundscale_ps(a, rounding) CONVERT(__m512, float, float, a, __builtin_rintf(x))
#define _mm512_scalef_ps(a, b) ((a) * CONVERT(__m512, float, float, b, __builtin_exp2f(x)))
#define _mm512_cvtepu16_epi32(a) CONVERT(__m512i, uint32_t, uint16_t, a, x)
#define _mm512_dpwssd_epi32(sums, a, b) _mm512_add_epi32(sums, simde_mm512_madd_epi16(a, b))
#define _mm512_shuffle_f32x4(a, b, order) __m512(simde_mm512_shuffle_i32x4(__m512i(a), __m512i(b), order))
#define _mm256_dpwssd_avx_epi32(sums, a, b) _mm256_add_epi32(sums, simde_mm256_madd_epi16(a, b))
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32

inline __m512 _mm512_shuffle_ps(__m512 a, __m512 b, int order) {
  __m512 result;
  for (int i = 0; i < 16; i++) result[i] = (i % 4 < 2 ? a : b)[i / 4 * 4 + (order >> i % 4 * 2 & 3)];
  return result;
}
