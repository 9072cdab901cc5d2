// AVX-512 with VNNI's dot products.

#include "avx512.h"

constexpr int kDotRows = 8;
constexpr bool kSignedCodes = false;

FERRULE_INLINE void add_products(Words& sums, Pairs weights, const int16_t* two_inputs) {
  sums.parts[0] = Vector(_mm512_dpwssd_epi32(__m512i(sums.parts[0]), weights.all, __m512i(repeated(two_inputs))));
}

FERRULE_INLINE Vector dot(Vector sums, Vector codes, Vector inputs) {
  return Vector(_mm512_dpbusd_epi32(__m512i(sums), __m512i(codes), __m512i(inputs)));
}

#include "tiles/dot.h"
