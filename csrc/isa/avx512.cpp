// AVX-512 with VNNI.
#include <immintrin.h>

#include "../kernels.h"

#define FERRULE_WIDE_TILE  // it needs 27 registers of 16 lanes

namespace ferrule {
namespace {

#include "avx512_vnni.h"
template <int Bits, int Quads> using CodeTile = DotTile<Bits, Quads>;

#include "../ops/all.h"

}  // namespace

extern const Kernels kAvx512 = kernels_named("avx512");

}  // namespace ferrule
