// AVX-512 with VNNI, and AMX's tile registers for many rows.
#include <immintrin.h>

#include "../kernels.h"

#define FERRULE_TILE_REGISTERS

namespace ferrule {
namespace {

#include "avx512_vnni.h"

template <int Bits, int Quads> using CodeTile = DotTile<Bits, Quads>;

#include "amx/registers.h"

#include "../ops/all.h"

}  // namespace

extern const Kernels kAmx = kernels_named("amx");

}  // namespace ferrule
