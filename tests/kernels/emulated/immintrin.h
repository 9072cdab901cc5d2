// Stands in for the compiler's header, so that the AVX-512 kernels run on any processor through SIMDe.
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

// What SIMDe 0.7 lacks, lane by lane.
template <class Result, class To, class From, class Source, class Convert> Result convert_lanes(Source source, Convert convert) {
  From from[16];
  To to[16];
  Result result;
  __builtin_memcpy(from, &source, sizeof from);
  for (int i = 0; i < 16; i++) to[i] = convert(from[i]);
  __builtin_memcpy(&result, to, sizeof to);
  return result;
}
#define CONVERT(Result, To, From, source, lane) convert_lanes<Result, To, From>(source, [](From x) { return To(lane); })

#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_cvtps_epi32
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtepu16_epi32
#undef _mm512_dpwssd_epi32
#define _mm512_cvtph_ps(a) CONVERT(__m512, float, _Float16, a, x)
#define _mm512_cvtps_ph(a, rounding) CONVERT(__m256i, _Float16, float, a, x)
#define _mm512_cvtps_epi32(a) CONVERT(__m512i, int32_t, float, a, __builtin_rintf(x))
#define _mm512_cvtepi32_ps(a) CONVERT(__m512, float, int32_t, a, x)
#define _mm512_cvtepu16_epi32(a) CONVERT(__m512i, uint32_t, uint16_t, a, x)
#define _mm512_dpwssd_epi32(sums, a, b) _mm512_add_epi32(sums, simde_mm512_madd_epi16(a, b))
