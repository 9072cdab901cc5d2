// Prints what the check at launch makes of some kernels. It needs no Python, so it can run under an emulator.
#include <cstdio>

#include "runtime/dispatch.h"

using namespace ferrule;

static void report(const KernelChoice& choice) {
  for (const std::string& mismatch : choice.mismatches) std::printf("%s\n", mismatch.c_str());
  std::printf("chose %s\n", choice.kernels->name);
}

#ifdef __aarch64__

// QEMU says what its processor has, so the dispatch is tested too.
int main() { report(default_kernels()); }

#else

namespace ferrule { extern const Kernels kAmx, kAvx512, kAvx512Bw, kAvxvnni; }

int main() {
  for (const Kernels* kernels : {&kAmx, &kAvx512, &kAvx512Bw, &kAvxvnni}) report(first_like_portable({kernels}));
  Kernels broken = kAvx512;
  broken.name = "broken";
  broken.format = [](Dtype dtype) -> const Format& {
    static Format wrong = kAvx512.format(Dtype::q4_0);
    wrong.multiply_panels = kAvx512.format(Dtype::iq4_nl).multiply_panels;
    return dtype == Dtype::q4_0 ? wrong : kAvx512.format(dtype);
  };
  report(first_like_portable({&broken, &kAvxvnni}));
}

#endif
