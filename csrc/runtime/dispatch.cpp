#include "dispatch.h"

#include <stdexcept>

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace ferrule {

// The build defines FERRULE_AMX and the like for those that its compiler knows.
extern const Kernels kPortable, kAvx2, kAvxvnni, kAvx512Bw, kAvx512, kAmx, kNeon, kDotprod, kI8Mm;

namespace {

#if defined(__x86_64__)

// Compilers' own checks learned these flags later than the instructions.
[[maybe_unused]] bool has_avx_vnni() {
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
}

// Linux lends the tile registers only to a process that asks for them.
[[maybe_unused]] bool may_use_amx() {
#if defined(__linux__)
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d >> 24 & 3) == 3 && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

void add_runnable(std::vector<const Kernels*>& found) {
  // Every processor with AVX2 and FMA has F16C too.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512bw"), vnni = avx512 && __builtin_cpu_supports("avx512vnni");
#ifdef FERRULE_AMX
  if (vnni && may_use_amx()) found.push_back(&kAmx);
#endif
  if (vnni) found.push_back(&kAvx512);
#ifdef FERRULE_AVXVNNI
  if (avx2 && has_avx_vnni()) found.push_back(&kAvxvnni);
#endif
  if (avx512) found.push_back(&kAvx512Bw);
  if (avx2) found.push_back(&kAvx2);
}

#elif defined(__aarch64__)

struct ArmFeatures { bool dotprod, i8mm; };

ArmFeatures arm_features() {
#if defined(__linux__)
  constexpr unsigned long kDotProducts = 1 << 20, kByteMatrices = 1 << 13;  // old headers lack their names
  return {bool(getauxval(AT_HWCAP) & kDotProducts), bool(getauxval(AT_HWCAP2) & kByteMatrices)};
#elif defined(__APPLE__)
  const auto has = [](const char* name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value;
  };
  return {has("hw.optional.arm.FEAT_DotProd"), has("hw.optional.arm.FEAT_I8MM")};
#else
  return {};
#endif
}

void add_runnable(std::vector<const Kernels*>& found) {
  [[maybe_unused]] const ArmFeatures features = arm_features();
#ifdef FERRULE_I8MM
  if (features.dotprod && features.i8mm) found.push_back(&kI8Mm);
#endif
#ifdef FERRULE_DOTPROD
  if (features.dotprod) found.push_back(&kDotprod);
#endif
  found.push_back(&kNeon);
}

#else

void add_runnable(std::vector<const Kernels*>&) {}

#endif

}  // namespace

const std::vector<const Kernels*>& runnable_kernels() {
  static const auto runnable = [] {
    std::vector<const Kernels*> found;
    add_runnable(found);
    found.push_back(&kPortable);
    return found;
  }();
  return runnable;
}

const Kernels& find_kernels(const std::string& name) {
  for (const Kernels* kernels : runnable_kernels())
    if (name == kernels->name) return *kernels;
  throw std::invalid_argument("this processor cannot run the kernel " + name);
}

const KernelChoice& default_kernels() {
  static const KernelChoice choice = first_like_portable(runnable_kernels());
  return choice;
}

const Format& layout_of(Dtype dtype) { return kPortable.format(dtype); }

}  // namespace ferrule
