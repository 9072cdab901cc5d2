// The vector types of AVX2 with FMA and F16C: 16 lanes are two registers.

constexpr int kTileRows = 6;  // 12 sums, 2 weights, an input and a product fill the 16 registers

struct Floats { __m256 low, high; };
struct Pairs { __m256i low, high; };
using Vector = uint32_t __attribute__((vector_size(32)));

#include "words.h"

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
FERRULE_INLINE Floats load(const int8_t* from) {
  const auto widen = [](__m128i bytes) { return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes)); };
  return {widen(load_128(from)), widen(_mm_srli_si128(load_128(from), 8))};
}
FERRULE_INLINE void store(float* to, Floats x) {
  _mm256_storeu_ps(to, x.low);
  _mm256_storeu_ps(to + 8, x.high);
}
FERRULE_INLINE void store(Half* to, Floats x) {
  store_128(to, _mm256_cvtps_ph(x.low, _MM_FROUND_TO_NEAREST_INT));
  store_128(to + 8, _mm256_cvtps_ph(x.high, _MM_FROUND_TO_NEAREST_INT));
}
FERRULE_INLINE __m256i to_shorts(Floats x) {
  return _mm256_permute4x64_epi64(_mm256_packs_epi32(_mm256_cvtps_epi32(x.low), _mm256_cvtps_epi32(x.high)), 0b11011000);
}
FERRULE_INLINE void store(int16_t* to, Floats x) { store_256(to, to_shorts(x)); }
FERRULE_INLINE void store(int8_t* to, Floats x) {
  const __m256i shorts = to_shorts(x);
  store_128(to, _mm_packs_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1)));
}
FERRULE_INLINE void store(uint8_t* to, Floats x) {
  const __m256i shorts = to_shorts(x);
  store_128(to, _mm_packus_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1)));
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
FERRULE_INLINE Floats times_power_of_two(Floats x, Floats whole) {
  const auto raise = [](__m256 power) { return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtps_epi32(power + 127.f), 23)); };
  return {x.low * raise(whole.low), x.high * raise(whole.high)};
}
FERRULE_INLINE Floats zero_unless_above(Floats x, Floats limit, Floats value) {
  return {_mm256_and_ps(_mm256_cmp_ps(x.low, limit.low, _CMP_GT_OQ), value.low),
          _mm256_and_ps(_mm256_cmp_ps(x.high, limit.high, _CMP_GT_OQ), value.high)};
}
template <int Distance> FERRULE_INLINE Floats exchanged(Floats x) {
  const auto within = [](__m256 half) {
    return Distance == 4 ? _mm256_permute2f128_ps(half, half, 1) : _mm256_permute_ps(half, Distance == 2 ? 0b01001110 : 0b10110001);
  };
  return Distance == 8 ? Floats{x.high, x.low} : Floats{within(x.low), within(x.high)};
}

FERRULE_INLINE Floats to_floats(const Words& sums) {
  return {_mm256_cvtepi32_ps(__m256i(sums.parts[0])), _mm256_cvtepi32_ps(__m256i(sums.parts[1]))};
}
FERRULE_INLINE Words whole_numbers(Floats x) { return {{Vector(_mm256_cvtps_epi32(x.low)), Vector(_mm256_cvtps_epi32(x.high))}}; }
FERRULE_INLINE Vector look_up(const uint8_t (&table)[16], Vector codes) {
  return Vector(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_128(table)), __m256i(codes)));
}
FERRULE_INLINE Pairs load_pairs(const int8_t* from) {
  return {_mm256_cvtepi8_epi16(load_128(from)), _mm256_cvtepi8_epi16(load_128(from + 16))};
}
