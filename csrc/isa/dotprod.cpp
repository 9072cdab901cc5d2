// NEON with dot products, as on Graviton 2 and Apple's M1.
#include <arm_neon.h>

#include "../kernels.h"

namespace ferrule {
namespace {

#include "neon_dotprod.h"
template <int Bits, int Quads> using CodeTile = DotTile<Bits, Quads>;

#include "../ops/all.h"

}  // namespace

extern const Kernels kDotprod = kernels_named("dotprod");

}  // namespace ferrule
