// AVX2 with FMA and F16C.
#include <immintrin.h>

#include "../kernels.h"

#define FERRULE_NARROW_SUMS

namespace ferrule {
namespace {

#include "avx2.h"

constexpr int kDotRows = 4;
constexpr Dtype kEightBits = Dtype::int8_bounded;

// Assembly, because compilers reorder the integer additions and then spill the sums.
FERRULE_INLINE void add_products(Words& sums, Pairs weights, const int16_t* two_inputs) {
  Vector low = sums.parts[0], high = sums.parts[1], inputs, product;  // a struct's fields would stay in memory
  asm("vbroadcastss %[from], %[inputs]\n\t"
      "vpmaddwd %[inputs], %[w0], %[product]\n\t"
      "vpmaddwd %[inputs], %[w1], %[inputs]\n\t"
      "vpaddd %[product], %[s0], %[s0]\n\t"
      "vpaddd %[inputs], %[s1], %[s1]"
      : [s0] "+x"(low), [s1] "+x"(high), [inputs] "=&x"(inputs), [product] "=&x"(product)
      : [w0] "x"(weights.low), [w1] "x"(weights.high), [from] "m"(*reinterpret_cast<const int16_t(*)[2]>(two_inputs)));
  sums = {{low, high}};
}

FERRULE_INLINE Vector dot_shorts(Vector sums, Vector a, Vector b) { return in_register(sums + Vector(_mm256_madd_epi16(__m256i(a), __m256i(b)))); }
FERRULE_INLINE Vector pair_products(Vector codes, Vector inputs) { return Vector(_mm256_maddubs_epi16(__m256i(codes), __m256i(inputs))); }
FERRULE_INLINE Vector add_narrow(Vector a, Vector b) { return Vector(_mm256_add_epi16(__m256i(a), __m256i(b))); }
FERRULE_INLINE Vector widened(Vector narrow, short factor) { return Vector(_mm256_madd_epi16(__m256i(narrow), _mm256_set1_epi16(factor))); }

#include "tiles/pairwise.h"
template <int Bits, int Quads> using CodeTile = PairwiseTile<Bits, Quads>;

#include "../ops/all.h"

}  // namespace

extern const Kernels kAvx2 = kernels_named("avx2");

}  // namespace ferrule
