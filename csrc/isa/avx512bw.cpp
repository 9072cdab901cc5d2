// AVX-512 without VNNI, as on Skylake.
#include <immintrin.h>

#include "../kernels.h"

#define FERRULE_NARROW_SUMS

namespace ferrule {
namespace {

#include "avx512.h"

constexpr int kDotRows = 8;
constexpr Dtype kEightBits = Dtype::int8_bounded;

FERRULE_INLINE Vector pair_products(Vector codes, Vector inputs) { return Vector(_mm512_maddubs_epi16(__m512i(codes), __m512i(inputs))); }
FERRULE_INLINE Vector add_narrow(Vector a, Vector b) { return Vector(_mm512_add_epi16(__m512i(a), __m512i(b))); }
FERRULE_INLINE Vector widened(Vector narrow, short factor) { return Vector(_mm512_madd_epi16(__m512i(narrow), _mm512_set1_epi16(factor))); }

#include "tiles/pairwise.h"
template <int Bits, int Quads> using CodeTile = PairwiseTile<Bits, Quads>;

FERRULE_INLINE Vector dot_shorts(Vector sums, Vector a, Vector b) { return in_register(sums + Vector(_mm512_madd_epi16(__m512i(a), __m512i(b)))); }

FERRULE_INLINE void add_products(Words& sums, Pairs weights, const int16_t* two_inputs) {
  sums.parts[0] = dot_shorts(sums.parts[0], Vector(weights.all), repeated(two_inputs));
}

#include "../ops/all.h"

}  // namespace

extern const Kernels kAvx512Bw = kernels_named("avx512bw");

}  // namespace ferrule
