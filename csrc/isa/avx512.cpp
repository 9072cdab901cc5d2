// AVX-512 with VNNI.
#include <immintrin.h>

#include "../kernels.h"

namespace ferrule {
namespace {

#include "avx512_vnni.h"
template <int Bits, int Quads> using CodeTile = DotTile<Bits, Quads>;

#include "../ops/all.h"

}  // namespace

extern const Kernels kAvx512 = kernels_named("avx512");

}  // namespace ferrule
