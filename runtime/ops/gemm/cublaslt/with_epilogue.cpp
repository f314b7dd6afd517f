#include "runtime/ops/gemm/cublaslt/with_epilogue.h"

#include <algorithm>

#include "runtime/ops/gemm/cublaslt/support.h"
#include "runtime/ops/gemm/cublaslt/tactics.h"
#include "runtime/ops/gemm/staging/separate_epilogue.h"
#include "runtime/ops/gemm/wrappers/any_shape.h"

namespace gs {
namespace {

bool wants_our_epilogue(const GemmSpec& spec, const DeviceDescription& device) {
  return !has_block_scales(spec.output) && !cublaslt::check_spec(spec, device) &&
         cublaslt::check_spec(sums_spec(spec), device);
}

}  // namespace

Tactics discover_cublaslt_with_epilogue(const GemmSpec& spec, Device& device, int64_t m) {
  constexpr size_t kMostAlgorithms = 3;  // the tuner times every one
  const Target target = {device.description(), device.catalog()};
  if (!wants_our_epilogue(spec, target.device)) return {};
  Tactics tactics = discover_cublaslt_tactics(sums_spec(spec), device, m);
  tactics.resize(std::min(tactics.size(), kMostAlgorithms));
  for (auto& tactic : tactics) tactic = with_separate_epilogue(std::move(tactic), spec, target);
  return tactics;
}

std::unique_ptr<Tactic> cublaslt_with_epilogue_named(const GemmSpec& spec, const Target& target,
                                                     std::string_view name) {
  if (!name.ends_with(kEpilogueSuffix) || !wants_our_epilogue(spec, target.device)) return nullptr;
  name.remove_suffix(kEpilogueSuffix.size());
  std::unique_ptr<Tactic> product = cublaslt_tactic_named(sums_spec(spec), target, name);
  return product ? with_separate_epilogue(std::move(product), spec, target) : nullptr;
}

}  // namespace gs
