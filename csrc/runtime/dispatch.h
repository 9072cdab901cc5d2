// Which instruction set runs.
#pragma once

#include <string>
#include <vector>

#include "twin_check.h"

namespace ferrule {

// The instruction sets that this build has and this machine can run, the fastest first.
const std::vector<const Kernels*>& runnable_kernels();

// Throws if there is none of this name among them.
const Kernels& find_kernels(const std::string& name);

// The first of them that agrees with the portable twin. It is chosen once.
const KernelChoice& default_kernels();

// For a format's sizes, which no instruction set changes.
const Format& layout_of(Dtype dtype);

}  // namespace ferrule
