#include "runtime/settings.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#if defined(KNAPPER_ARM_KERNELS) && defined(__linux__)
#include <sys/auxv.h>
#endif

#ifdef KNAPPER_AVX_VNNI_KERNELS
#include <cpuid.h>
#endif

#include "runtime/error.h"
#include "runtime/thread_pool.h"

namespace knapper {
namespace {

constexpr int kDefaultThreadLimit = 8, kThreadLimit = 256;

bool avx_vnni_is_emulated = false;

#ifdef KNAPPER_AVX_VNNI_KERNELS
bool has_avx_vnni() {
  static const bool found = [] {  // asking is slow in a virtual machine
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && a >= 1 &&
           __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
  }();
  return found || avx_vnni_is_emulated;
}
#endif

// Slowest first.
std::vector<const Kernels*> usable_kernels() {
  std::vector<const Kernels*> usable = {&scalar_kernels()};
#ifdef KNAPPER_X86_KERNELS
  // Every CPU with AVX2 and FMA has F16C too.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return usable;
  usable.push_back(&avx2_kernels());
#ifdef KNAPPER_AVX_VNNI_KERNELS
  if (has_avx_vnni()) usable.push_back(&avxvnni_kernels());
#endif
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni") &&
      __builtin_cpu_supports("bmi2")) {
    usable.push_back(&avx512_kernels());
  }
#endif
#ifdef KNAPPER_ARM_KERNELS
  usable.push_back(&neon_kernels());
#if defined(__APPLE__)
  usable.push_back(&dotprod_kernels());
#elif defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) usable.push_back(&dotprod_kernels());
#endif
#endif
  return usable;
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

}  // namespace

void assume_avx_vnni() { avx_vnni_is_emulated = true; }

const Kernels& choose_kernels(const char* name) {
  const std::string wanted = name ? name : environment("KNAPPER_ISA");
  const auto usable = usable_kernels();
  if (wanted.empty()) return *usable.back();
  std::string choices;
  for (const Kernels* kernels : usable) {
    if (wanted == kernels->name) return *kernels;
    choices += (choices.empty() ? "" : ", ") + std::string(kernels->name);
  }
  reject_argument(std::string(name ? "the instruction set" : "KNAPPER_ISA") + " is '" + wanted +
                  "', but this CPU has only: " + choices);
}

int choose_threads(int requested) {
  const std::string wanted = requested ? std::to_string(requested) : environment("KNAPPER_THREADS");
  if (wanted.empty()) return std::min(available_cores(), kDefaultThreadLimit);
  char* end;
  const long threads = std::strtol(wanted.c_str(), &end, 10);
  if (*end || threads < 1 || threads > kThreadLimit) {
    reject_argument(std::string(requested ? "the thread count" : "KNAPPER_THREADS") + " is '" +
                    wanted + "'. Use a number from 1 to " + std::to_string(kThreadLimit));
  }
  return int(threads);
}

}  // namespace knapper
