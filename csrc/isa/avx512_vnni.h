// AVX-512 with VNNI's dot products.

#include "avx512.h"

constexpr int kDotRows = 8;
constexpr bool kSignedCodes = false;
constexpr Dtype kEightBits = Dtype::int8_rotated;

#define FERRULE_VNNI

FERRULE_INLINE Vector dot_shorts(Vector sums, Vector a, Vector b) { return in_register(Vector(_mm512_dpwssd_epi32(__m512i(sums), __m512i(a), __m512i(b)))); }
FERRULE_INLINE Vector dot_bytes(Vector sums, Vector unsigned_bytes, Vector signed_bytes) {
  return in_register(Vector(_mm512_dpbusd_epi32(__m512i(sums), __m512i(unsigned_bytes), __m512i(signed_bytes))));
}

FERRULE_INLINE void add_products(Words& sums, Pairs weights, const int16_t* two_inputs) {
  sums.parts[0] = dot_shorts(sums.parts[0], Vector(weights.all), repeated(two_inputs));
}

// Assembly, because GCC gives the broadcast an instruction of its own.
FERRULE_INLINE Vector dot(Vector sums, Vector codes, const int8_t* inputs) {
#ifdef FERRULE_COMPACT
  return dot_bytes(sums, codes, repeated(inputs));
#else
  asm("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sums) : "v"(codes), "m"(*reinterpret_cast<const int8_t(*)[4]>(inputs)));
  return sums;
#endif
}

#include "tiles/dot.h"
