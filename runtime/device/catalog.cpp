#include "runtime/device/catalog.h"

#include <algorithm>
#include <map>

#include "runtime/base/error.h"
#include "runtime/device/builtin_registry.h"
#include "runtime/registry/architecture.h"
#include "runtime/registry/knobs.h"

namespace gs {
namespace {

struct CatalogPick {
  Kernel kernel;
  const Registry* registry = nullptr;
  size_t index = 0;
};

int cubin_fit(const Kernel& kernel, const DeviceDescription& device) {
  const Architecture* architecture = find_architecture(kernel.arch);
  if (architecture == nullptr || device.loads_only_ptx) return 0;
  return architecture_fit(*architecture, device.compute_capability);
}

// Hopper has kernels of its own for everything, so older ones would only slow its tuning down.
int ptx_fit(const Kernel& kernel, const DeviceDescription& device) {
  const Architecture* architecture = find_architecture(kernel.arch);
  if (architecture == nullptr || kernel.ptx_hash.empty() || device.is_hopper()) return 0;
  return architecture->compute_capability <= device.compute_capability ? architecture->compute_capability : 0;
}

// The positions of the kernels that run on the device; of one kernel's several builds, the closest cubin, or
// else the closest PTX.
std::vector<size_t> runnable_kernels(const Registry& registry, const DeviceDescription& device) {
  const std::vector<Kernel>& kernels = registry.kernels();
  const auto fit = [&](const Kernel& kernel) { return std::pair(cubin_fit(kernel, device), ptx_fit(kernel, device)); };
  std::vector<size_t> runnable;
  std::map<std::string_view, size_t> place_of_name;
  for (size_t index = 0; index < kernels.size(); ++index) {
    if (fit(kernels[index]) == std::pair(0, 0)) continue;
    const auto [place, is_new] = place_of_name.try_emplace(kernels[index].name, runnable.size());
    if (is_new) runnable.push_back(index);
    if (fit(kernels[index]) > fit(kernels[runnable[place->second]])) runnable[place->second] = index;
  }
  return runnable;
}

// A user's registry may come from another release, so its knobs are checked again and the new ones filled in.
std::optional<std::string> bring_up_to_date(Kernel& kernel) {
  for (KernelVariant& variant : kernel.variants) {
    const auto [checked, family] = check_variant(kernel, variant);
    if (!checked.faults.empty()) return describe_faults({checked.faults.front()});
    kernel.knobs = knobs_of_stage(*family, checked.knobs, KnobStage::kCompile);
    variant.launch_knobs = knobs_of_stage(*family, checked.knobs, KnobStage::kLaunch);
  }
  return std::nullopt;
}

struct UsersKernels {
  std::vector<CatalogPick> picks;
  size_t outdated = 0;
  std::string first_fault;
};

UsersKernels pick_users_kernels(const Registry& registry, const DeviceDescription& device) {
  UsersKernels found;
  for (const size_t index : runnable_kernels(registry, device)) {
    Kernel kernel = registry.kernels()[index];
    if (const auto fault = bring_up_to_date(kernel)) {
      if (found.outdated++ == 0) found.first_fault = fmt::format("{}: {}", kernel.name, *fault);
    } else {
      found.picks.push_back({std::move(kernel), &registry, index});
    }
  }
  return found;
}

std::optional<std::string> registry_warning(const Registry& registry, const UsersKernels& found,
                                            const DeviceDescription& device) {
  if (found.outdated > 0) {
    return fmt::format(
        "{} is from another release, so built-in kernels stand in for {} of its {} until gemmsmith-gen rebuilds it "
        "({})",
        registry.source(), found.outdated, found.outdated + found.picks.size(), found.first_fault);
  }
  if (!found.picks.empty() || device.is_host()) return std::nullopt;
  return fmt::format("{} has no kernel for {} (sm_{})", registry.source(), device.name, device.compute_capability);
}

void add_builtin_kernels(std::vector<CatalogPick>& picks, const DeviceDescription& device, bool support_only) {
  const Registry& registry = builtin_registry();
  const auto users_count = std::ssize(picks);
  for (const size_t index : runnable_kernels(registry, device)) {
    const Kernel& kernel = registry.kernels()[index];
    const bool is_support = find_family(kernel.family)->is_support;
    const auto replaces_it = [&](const CatalogPick& pick) {
      return is_support ? pick.kernel.family == kernel.family : pick.kernel.name == kernel.name;
    };
    if (support_only && !is_support) continue;
    if (std::none_of(picks.begin(), picks.begin() + users_count, replaces_it))
      picks.push_back({kernel, &registry, index});
  }
}

}  // namespace

struct Catalog::State {
  struct Origin {
    const Registry* registry;
    size_t index;
    bool is_ptx;
  };

  std::optional<Registry> users_registry;
  std::vector<Kernel> kernels;  // by family, then in their registry's order
  std::vector<Origin> origins;  // of each
  std::vector<std::string> warnings;
};

Catalog::Catalog(const DeviceDescription& device, const std::optional<std::filesystem::path>& registry)
    : state_(std::make_unique<State>()) {
  std::vector<CatalogPick> picks;
  bool replaces_builtin = false;
  if (registry) {
    state_->users_registry = Registry::read(*registry);
    UsersKernels found = pick_users_kernels(*state_->users_registry, device);
    if (auto warning = registry_warning(*state_->users_registry, found, device))
      state_->warnings.push_back(std::move(*warning));
    picks = std::move(found.picks);
    replaces_builtin = found.outdated == 0;
  }
  if (!device.is_host()) add_builtin_kernels(picks, device, /*support_only=*/replaces_builtin);
  if (!device.is_host() && picks.empty() && state_->warnings.empty()) {
    state_->warnings.push_back(
        fmt::format("this build has no kernels for the {} (sm_{}); build it again with GEMMSMITH_ARCHITECTURES empty",
                    device.name, device.compute_capability));
  }
  std::stable_sort(picks.begin(), picks.end(),
                   [](const CatalogPick& a, const CatalogPick& b) { return a.kernel.family < b.kernel.family; });
  for (CatalogPick& pick : picks) {
    const bool from_ptx = cubin_fit(pick.kernel, device) == 0;
    if (from_ptx) pick.kernel.hash = pick.kernel.ptx_hash;
    state_->kernels.push_back(std::move(pick.kernel));
    state_->origins.push_back({pick.registry, pick.index, from_ptx});
  }
}

Catalog::~Catalog() = default;

std::span<const Kernel> Catalog::kernels() const { return state_->kernels; }

std::span<const Kernel> Catalog::of_family(std::string_view family) const {
  const std::span<const Kernel> all = kernels();
  return {std::partition_point(all.begin(), all.end(), [&](const Kernel& kernel) { return kernel.family < family; }),
          std::partition_point(all.begin(), all.end(), [&](const Kernel& kernel) { return kernel.family <= family; })};
}

const Kernel* Catalog::find(std::string_view family, const Fields& knobs) const {
  for (const Kernel& kernel : of_family(family)) {
    const auto is_set = [&](const Fields::Field& wanted) {
      const Value* value = kernel.knobs.find(wanted.first);
      return value != nullptr && *value == wanted.second;
    };
    if (std::all_of(knobs.begin(), knobs.end(), is_set)) return &kernel;
  }
  return nullptr;
}

std::vector<std::byte> Catalog::code(const Kernel& kernel) const {
  const auto [registry, index, is_ptx] = state_->origins.at(&kernel - state_->kernels.data());
  return is_ptx ? registry->ptx(index) : registry->cubin(index);
}

const std::vector<std::string>& Catalog::warnings() const { return state_->warnings; }

}  // namespace gs
