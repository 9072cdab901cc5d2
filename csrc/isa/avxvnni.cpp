// AVX2 with VNNI's dot products, as on Intel's client processors since Alder Lake.
#include <immintrin.h>

#include "../kernels.h"

namespace ferrule {
namespace {

#include "avx2.h"

constexpr int kDotRows = 4;
constexpr bool kSignedCodes = false;
constexpr Dtype kEightBits = Dtype::int8_rotated;

#define FERRULE_VNNI

FERRULE_INLINE Vector dot_shorts(Vector sums, Vector a, Vector b) { return Vector(_mm256_dpwssd_avx_epi32(__m256i(sums), __m256i(a), __m256i(b))); }
FERRULE_INLINE Vector dot_bytes(Vector sums, Vector unsigned_bytes, Vector signed_bytes) {
  return Vector(_mm256_dpbusd_avx_epi32(__m256i(sums), __m256i(unsigned_bytes), __m256i(signed_bytes)));
}

FERRULE_INLINE void add_products(Words& sums, Pairs weights, const int16_t* two_inputs) {
  const Vector inputs = repeated(two_inputs);
  sums = {{dot_shorts(sums.parts[0], Vector(weights.low), inputs), dot_shorts(sums.parts[1], Vector(weights.high), inputs)}};
}

FERRULE_INLINE Vector dot(Vector sums, Vector codes, const int8_t* inputs) { return dot_bytes(sums, codes, repeated(inputs)); }

#include "tiles/dot.h"
template <int Bits, int Quads> using CodeTile = DotTile<Bits, Quads>;

#include "../ops/all.h"

}  // namespace

extern const Kernels kAvxvnni = kernels_named("avxvnni");

}  // namespace ferrule
