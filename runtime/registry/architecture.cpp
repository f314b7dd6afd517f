#include "runtime/registry/architecture.h"

#include <algorithm>
#include <array>

namespace gs {
namespace {

// The driver keeps 1 KiB of an SM's shared memory for each block.
constexpr Architecture architecture_row(std::string_view name, int compute_capability, int64_t kibibytes_per_sm) {
  return {name, compute_capability, (kibibytes_per_sm - 1) * 1024, kibibytes_per_sm * 1024};
}

constexpr std::array kArchitectures = {
    architecture_row("sm_80", 80, 164),   architecture_row("sm_86", 86, 100),  architecture_row("sm_89", 89, 100),
    architecture_row("sm_90", 90, 228),   architecture_row("sm_90a", 90, 228), architecture_row("sm_100", 100, 228),
    architecture_row("sm_120", 120, 100),
};

}  // namespace

const Architecture* find_architecture(std::string_view name) {
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name == name) return &architecture;
  }
  return nullptr;
}

const Architecture* architecture_of(int compute_capability) {
  const auto* found = std::ranges::find(kArchitectures, compute_capability, &Architecture::compute_capability);
  return found != kArchitectures.end() ? found : nullptr;
}

bool keeps_ptx(const Architecture& architecture) { return architecture.compute_capability < 90; }

// A cubin runs on the later minor versions of its generation, unless it uses one chip's own instructions ("a").
int architecture_fit(const Architecture& architecture, int compute_capability) {
  const int built_for = architecture.compute_capability;
  if (architecture.name.ends_with('a')) return built_for == compute_capability ? built_for + 1 : 0;
  return built_for / 10 == compute_capability / 10 && built_for <= compute_capability ? built_for : 0;
}

}  // namespace gs
