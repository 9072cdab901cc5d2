// Compares an instruction set's kernels with their portable twins, on odd shapes, in a few milliseconds.
#pragma once

#include <string>
#include <vector>

#include "../kernels.h"

namespace ferrule {

struct KernelChoice {
  const Kernels* kernels;
  std::vector<std::string> mismatches;  // for each one that was passed over, its name and its first wrong result
};

// The first of `candidates` that agrees with the portable kernels, or else those.
KernelChoice first_like_portable(const std::vector<const Kernels*>& candidates);

}  // namespace ferrule
