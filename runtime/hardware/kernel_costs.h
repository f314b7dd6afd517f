#pragma once

namespace gs {

// What the cost models know of a GPU beyond its data sheet. These are least-squares fits to the mean of overlapped and
// isolated times, so they are effective rates, not the hardware's. `gemmsmith tune --trials` writes the data for a fit.
struct KernelCosts {
  // Any tensor-core kernel.
  double launch_us = 0;
  double new_block_us = 0;  // where one replaces another on an SM
  double cycles_per_us = 0;
  double wgmma_column_cycles = 0;  // of an SM, for 64 x 1 x 16
  double mma_sync_cycles = 0;      // of an SM, for 16 x 8 x 16
  double load_latency_us = 0;
  double sm_load_bytes_per_us = 0;  // into one SM
  double l2_bytes_per_us = 0;
  double memory_over_usable = 0;     // a factor on usable_bytes_per_us
  double epilogue_bytes_per_us = 0;  // of one block's accumulators
  double split_k_us = 0;
  double split_k_bytes_per_us = 0;  // across a cluster
  double clear_counters_us = 0;
  double stream_k_us = 0;
  double stream_k_bytes_per_us = 0;  // of a tile's fixup

  // Clusters of three or more cannot use the SMs that each GPC has left over.
  double large_cluster_sm_fraction = 0;
  double awkward_cluster_sm_fraction = 0;  // clusters of five to seven

  // Grouped products.
  double grouped_launch_us = 0;
  double grouped_new_block_us = 0;
  double grouped_l2_bytes_per_us = 0;
  double grouped_memory_over_usable = 0;
  double grouped_split_k_us = 0;
  double next_item_us = 0;  // for a resident block
  double gather_us = 0;     // per row and 128 bytes
  double gather_beside_decoding_us = 0;
  double crowded_us = 0;  // where the next kernel cannot start beside this one

  // The GEMVs.
  double gemv_launch_us = 0;
  double gemv_wait_us = 0;  // for a thread's loads
  double fp4_gemv_wait_us = 0;
  double sm_instructions_per_us = 0;  // counted by thread
};

// The same SMs at another clock, or another number of them.
KernelCosts scaled_costs(KernelCosts costs, double clock_ratio, double sm_ratio);

}  // namespace gs
