#include "runtime/chips.h"

#include <cctype>
#include <cstdlib>

#include "runtime/error.h"

namespace knapper {
namespace {

constexpr int64_t kWhole = INT32_MAX;
constexpr uint32_t kAllCores = 0xffff;

constexpr Chip kChips[] = {
#include "runtime/chip_table.inc"
};

}  // namespace

Chip chip_named(const std::string& name) {
  for (const Chip& chip : kChips) {
    if (chip.name == name) return chip;
  }
  return {"chip", 1, 1, 1, 1, 1, {}, {}, {}, kWhole};
}

Chip default_chip() {
  const char* given = std::getenv("KNAPPER_TARGET");
  std::string name = given && *given ? given : "rk3588", choices;
  for (char& letter : name) letter = char(std::tolower(static_cast<unsigned char>(letter)));
  for (const Chip& chip : kChips) {
    if (chip.name == name) return chip;
    choices += (choices.empty() ? "" : ", ") + std::string(chip.name);
  }
  reject_argument("KNAPPER_TARGET is '" + name + "'. Use one of: " + choices);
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
