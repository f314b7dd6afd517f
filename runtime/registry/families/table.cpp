// Every kernel family. Each is defined by one file in this folder.
#include <vector>

#include "runtime/registry/kernel_family.h"

namespace gs {

KernelFamily clear_counters_family();
KernelFamily gemm_family();
KernelFamily gemm_mma_family();
KernelFamily generic_family();
KernelFamily gemv_family();
KernelFamily fp4_gemv_family();
KernelFamily permute_family();
KernelFamily generic_permute_family();
KernelFamily verify_permute_family();
KernelFamily grouped_family();
KernelFamily grouped_mma_family();
KernelFamily generic_grouped_family();
KernelFamily tile_map_family();
KernelFamily moe_route_family();
KernelFamily moe_route_hidden_family();
KernelFamily moe_sort_family();
KernelFamily moe_copy_family();
KernelFamily moe_finalize_family();
KernelFamily verify_moe_family();
KernelFamily pack_family();
KernelFamily lossless_pack_family();
KernelFamily lossless_unpack_family();
KernelFamily verify_family();
KernelFamily quantize_family();
KernelFamily widen_family();
KernelFamily norm_family();
KernelFamily unaligned_family();
KernelFamily realign_family();
KernelFamily reorder_family();
KernelFamily repack_family();
KernelFamily epilogue_family();

std::span<const KernelFamily> kernel_families() {
  static const std::vector<KernelFamily> families = {
      clear_counters_family(), gemm_family(),        generic_family(),          gemv_family(),
      fp4_gemv_family(),       grouped_family(),     generic_grouped_family(),  tile_map_family(),
      moe_route_family(),      moe_sort_family(),    moe_copy_family(),         moe_finalize_family(),
      verify_moe_family(),     pack_family(),        verify_family(),           quantize_family(),
      widen_family(),          permute_family(),     generic_permute_family(),  verify_permute_family(),
      gemm_mma_family(),       grouped_mma_family(), unaligned_family(),        realign_family(),
      repack_family(),         epilogue_family(),    lossless_pack_family(),    lossless_unpack_family(),
      reorder_family(),        norm_family(),        moe_route_hidden_family(),
  };
  return families;
}

}  // namespace gs
