// AVX2 with VNNI's dot products, as on Intel's client processors since Alder Lake.
#include <immintrin.h>

#include "../kernels.h"

namespace ferrule {
namespace {

#include "avx2.h"

constexpr int kDotRows = 4;
constexpr bool kSignedCodes = false;
constexpr Dtype kEightBits = Dtype::int8_rotated;

FERRULE_INLINE void add_products(Words& sums, Pairs weights, const int16_t* two_inputs) {
  const __m256i inputs = __m256i(repeated(two_inputs));
  sums.parts[0] = Vector(_mm256_dpwssd_avx_epi32(__m256i(sums.parts[0]), weights.low, inputs));
  sums.parts[1] = Vector(_mm256_dpwssd_avx_epi32(__m256i(sums.parts[1]), weights.high, inputs));
}

FERRULE_INLINE Vector dot(Vector sums, Vector codes, const int8_t* inputs) {
  return Vector(_mm256_dpbusd_avx_epi32(__m256i(sums), __m256i(codes), __m256i(repeated(inputs))));
}

#include "tiles/dot.h"
template <int Bits, int Quads> using CodeTile = DotTile<Bits, Quads>;

#include "../ops/all.h"

}  // namespace

extern const Kernels kAvxvnni = kernels_named("avxvnni");

}  // namespace ferrule
