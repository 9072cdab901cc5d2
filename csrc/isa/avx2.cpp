// AVX2 with FMA and F16C: 16 lanes are two registers.
#include <immintrin.h>

#include "../kernels.h"

namespace ferrule {
namespace {

constexpr int kTileRows = 6;  // 12 sums, 2 weights, an input and a product fill the 16 registers

struct Floats { __m256 low, high; };
struct Pairs { __m256i low, high; };
struct Sums { __m256i low, high; };

FERRULE_INLINE __m128i load_128(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }
FERRULE_INLINE void store_128(void* to, __m128i value) { _mm_storeu_si128(static_cast<__m128i*>(to), value); }
FERRULE_INLINE void store_256(void* to, __m256i value) { _mm256_storeu_si256(static_cast<__m256i*>(to), value); }

FERRULE_INLINE Floats splat(float value) { return {_mm256_set1_ps(value), _mm256_set1_ps(value)}; }
FERRULE_INLINE Floats load(const float* from) { return {_mm256_loadu_ps(from), _mm256_loadu_ps(from + 8)}; }
FERRULE_INLINE Floats load(const Half* from) {
  return {_mm256_cvtph_ps(load_128(from)), _mm256_cvtph_ps(load_128(from + 8))};
}
FERRULE_INLINE Floats load(const BFloat16* from) {
  const auto widen = [](__m128i bits) { return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16)); };
  return {widen(load_128(from)), widen(load_128(from + 8))};
}
FERRULE_INLINE void store(float* to, Floats x) {
  _mm256_storeu_ps(to, x.low);
  _mm256_storeu_ps(to + 8, x.high);
}
FERRULE_INLINE void store(Half* to, Floats x) {
  store_128(to, _mm256_cvtps_ph(x.low, _MM_FROUND_TO_NEAREST_INT));
  store_128(to + 8, _mm256_cvtps_ph(x.high, _MM_FROUND_TO_NEAREST_INT));
}
FERRULE_INLINE void store(int16_t* to, Floats x) {
  const __m256i shuffled = _mm256_packs_epi32(_mm256_cvtps_epi32(x.low), _mm256_cvtps_epi32(x.high));
  store_256(to, _mm256_permute4x64_epi64(shuffled, 0b11011000));
}

FERRULE_INLINE Floats operator+(Floats a, Floats b) { return {a.low + b.low, a.high + b.high}; }
FERRULE_INLINE Floats operator-(Floats a, Floats b) { return {a.low - b.low, a.high - b.high}; }
FERRULE_INLINE Floats operator*(Floats a, Floats b) { return {a.low * b.low, a.high * b.high}; }
FERRULE_INLINE Floats operator/(Floats a, Floats b) { return {a.low / b.low, a.high / b.high}; }
FERRULE_INLINE Floats min(Floats a, Floats b) { return {_mm256_min_ps(a.low, b.low), _mm256_min_ps(a.high, b.high)}; }
FERRULE_INLINE Floats max(Floats a, Floats b) { return {_mm256_max_ps(a.low, b.low), _mm256_max_ps(a.high, b.high)}; }
FERRULE_INLINE Floats fma(Floats a, Floats b, Floats c) {
  return {_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
}
FERRULE_INLINE Floats nearest(Floats x) {
  constexpr int kMode = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;
  return {_mm256_round_ps(x.low, kMode), _mm256_round_ps(x.high, kMode)};
}
FERRULE_INLINE Floats power_of_two(Floats whole) {
  const auto raise = [](__m256 x) { return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtps_epi32(x + 127.f), 23)); };
  return {raise(whole.low), raise(whole.high)};
}
FERRULE_INLINE Floats zero_unless_above(Floats x, Floats limit, Floats value) {
  return {_mm256_and_ps(_mm256_cmp_ps(x.low, limit.low, _CMP_GT_OQ), value.low),
          _mm256_and_ps(_mm256_cmp_ps(x.high, limit.high, _CMP_GT_OQ), value.high)};
}

FERRULE_INLINE Pairs load_pairs(const int8_t* from) {
  return {_mm256_cvtepi8_epi16(load_128(from)), _mm256_cvtepi8_epi16(load_128(from + 16))};
}
FERRULE_INLINE Sums no_sums() { return {_mm256_setzero_si256(), _mm256_setzero_si256()}; }
FERRULE_INLINE Floats to_floats(Sums sums) { return {_mm256_cvtepi32_ps(sums.low), _mm256_cvtepi32_ps(sums.high)}; }

// Assembly, because compilers reorder the integer additions and then spill the sums.
FERRULE_INLINE void add_products(Sums& sums, Pairs weights, const int16_t* two_inputs) {
  __m256i low = sums.low, high = sums.high, inputs, product;  // a struct's fields would stay in memory
  asm("vbroadcastss %[from], %[inputs]\n\t"
      "vpmaddwd %[inputs], %[w0], %[product]\n\t"
      "vpmaddwd %[inputs], %[w1], %[inputs]\n\t"
      "vpaddd %[product], %[s0], %[s0]\n\t"
      "vpaddd %[inputs], %[s1], %[s1]"
      : [s0] "+x"(low), [s1] "+x"(high), [inputs] "=&x"(inputs), [product] "=&x"(product)
      : [w0] "x"(weights.low), [w1] "x"(weights.high), [from] "m"(*reinterpret_cast<const int16_t(*)[2]>(two_inputs)));
  sums = {low, high};
}

#include "../ops/all.h"

}  // namespace

extern const Kernels kAvx2 = kernels_named("avx2");

}  // namespace ferrule
