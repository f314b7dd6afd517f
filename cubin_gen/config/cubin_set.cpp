#include "cubin_gen/config/cubin_set.h"

#include "runtime/base/error.h"
#include "runtime/registry/knobs.h"

namespace gs {

void CubinSet::add(const ConfigEntry& entry) {
  const KernelFamily& family = *find_family(entry.family);
  const Fields compile_knobs = knobs_of_stage(family, entry.knobs, KnobStage::kCompile);
  const std::string cubin_name = name_from_knobs(family, compile_knobs);
  claim_name(cubin_name, compile_knobs, entry, KnobStage::kCompile);
  claim_name(entry.name, entry.knobs, entry, KnobStage::kLaunch);
  if (!variants_.emplace(entry.arch, entry.name).second) return;

  const auto [position, is_new] = order_of_.try_emplace({entry.arch, cubin_name}, orders_.size());
  if (is_new) {
    Kernel& kernel = orders_.emplace_back().kernel;
    kernel.name = cubin_name;
    kernel.family = entry.family;
    kernel.arch = entry.arch;
    kernel.knobs = compile_knobs;
    kernel.argument_version = family.argument_version;
    kernel.threads = entry.footprint.threads;
  }
  CubinOrder& order = orders_[position->second];
  order.kernel.variants.push_back({entry.name, knobs_of_stage(family, entry.knobs, KnobStage::kLaunch)});
  order.entries.push_back(entry);
}

void CubinSet::claim_name(const std::string& name, const Fields& knobs, const ConfigEntry& entry, KnobStage stage) {
  const Fields& holder = knobs_of_.try_emplace({stage, name}, knobs).first->second;
  if (holder != knobs) {
    fail(ErrorKind::kInternal,
         "{}: two kernels would be named {}: one with {}, and one with {}. A knob of \"{}\" needs always_named",
         entry.place, name, holder.describe(), knobs.describe(), entry.family);
  }
}

}  // namespace gs
