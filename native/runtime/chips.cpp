#include "runtime/chips.h"

#include <cstdlib>

#include "runtime/error.h"

namespace knapper {
namespace {

constexpr int64_t kWhole = INT32_MAX;
constexpr uint32_t kAllCores = 0xffff;

constexpr Chip kChips[] = {
    {"rk3588", 3, 16, 16, 32, 16, {16, 32, 32}, {8, 16, 32}, {32, 64, 32}, 8192},
    {"rk3576", 2, 16, 16, 32, 1, {16, 32, 32}, {8, 16, 32}, {32, 64, 32}, 4096},
    {"rk3566", 1, 8, 8, 16, 8, {8, 16, 32}, {4, 8, 16}, {}, kWhole},
    {"rk3568", 1, 8, 8, 16, 8, {8, 16, 32}, {4, 8, 16}, {}, kWhole},
    {"rk3562", 1, 16, 16, 32, 1, {16, 16, 32}, {8, 8, 32}, {}, kWhole},
    {"rv1126b", 1, 16, 16, 32, 1, {}, {}, {}, kWhole},
    {"rv1103", 1, 16, 16, 32, 1, {}, {}, {}, kWhole},
    {"rv1106", 1, 16, 16, 32, 1, {}, {}, {}, kWhole},
    {"rv1103b", 1, 8, 8, 8, 1, {}, {}, {}, kWhole},
    {"rv1106b", 1, 8, 8, 8, 1, {}, {}, {}, kWhole},
    {"rk2118", 1, 8, 8, 16, 1, {}, {}, {}, kWhole},
};

}  // namespace

Chip chip_named(const std::string& name) {
  for (const Chip& chip : kChips) {
    if (chip.name == (name == "rk3588s" ? "rk3588" : name)) return chip;
  }
  return {"chip", 1, 1, 1, 1, 1, {}, {}, {}, kWhole};
}

Chip default_chip() {
  const char* name = std::getenv("KNAPPER_TARGET");
  return chip_named(name && *name ? name : "rk3588");
}

void check_cores(const Chip& chip, uint32_t mask) {
  if (mask == 0 || mask == kAllCores) return;
  const bool listed = mask <= 4 || mask == 7;
  if (!listed || mask >> chip.cores || chip.cores == 1) {
    reject_argument("the core mask " + std::to_string(mask) + " is not one for the " + chip.name +
                    ", which has " + std::to_string(chip.cores) + " core(s)");
  }
}

}  // namespace knapper
