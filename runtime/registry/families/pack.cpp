#include "kernels/primitives/grid_stride.h"
#include "runtime/registry/kernel_family.h"

namespace gs {
namespace {

KernelFamily packing_family(std::string_view name, std::string_view source, int argument_version) {
  return {
      .name = name,
      .source = source,
      .architectures = {"sm_90", "sm_80", "sm_100", "sm_120"},
      .argument_version = argument_version,
      .is_support = true,
      .footprint = [](const Fields&, const Architecture&) { return Footprint{.threads = kJobThreads}; },
  };
}

}  // namespace

KernelFamily pack_family() { return packing_family("pack", "pack/pack.cu", 2); }
KernelFamily lossless_pack_family() { return packing_family("lossless_pack", "pack/lossless_pack.cu", 1); }
KernelFamily lossless_unpack_family() { return packing_family("lossless_unpack", "pack/lossless_unpack.cu", 1); }

}  // namespace gs
