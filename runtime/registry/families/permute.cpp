#include "kernels/args/permute.h"

#include "kernels/primitives/grid_stride.h"
#include "runtime/registry/kernel_family.h"

namespace gs {
namespace {

Footprint permute_footprint(const Fields& /*knobs*/, const Architecture& /*architecture*/) {
  return {.threads = kPermuteThreads};
}

std::optional<KnobFault> validate_permute(const Fields& knobs, const Architecture& /*architecture*/) {
  constexpr int64_t kMostBytesPerThread = 128;
  const int64_t most_rows = kMostBytesPerThread / knobs.integer("vectorBytes");
  if (knobs.integer("tileM") <= most_rows) return std::nullopt;
  return KnobFault{"tileM", "is " + std::to_string(knobs.integer("tileM")) + ", but a thread's registers hold only " +
                                std::to_string(most_rows) + " vectors of this size"};
}

}  // namespace

KernelFamily permute_family() {
  return {
      .name = "permute",
      .source = "permute/permute.cu",
      .architectures = {"sm_90", "sm_80", "sm_100", "sm_120"},
      .knobs = {{.key = "vectorBytes",
                 .label = "b",
                 .choices = {int64_t{2}, int64_t{4}, int64_t{8}, int64_t{16}},
                 .meaning = "bytes per load and store; it must divide every width and offset"},
                {.key = "tileM", .label = "m", .min = 1, .max = 32, .meaning = "rows that a thread has in flight"}},
      .supports_pdl = true,
      .validate = validate_permute,
      .footprint = permute_footprint,
  };
}

KernelFamily generic_permute_family() {
  return {
      .name = "generic_permute",
      .source = "permute/generic_permute.cu",
      .architectures = {"sm_90", "sm_80", "sm_100", "sm_120"},
      .supports_pdl = true,
      .is_support = true,
      .footprint = permute_footprint,
  };
}

KernelFamily verify_permute_family() {
  return {
      .name = "verify_permute",
      .source = "verify/regroup.cu",
      .architectures = {"sm_90", "sm_80", "sm_100", "sm_120"},
      .is_support = true,
      .footprint = [](const Fields&, const Architecture&) { return Footprint{.threads = kJobThreads}; },
  };
}

}  // namespace gs
