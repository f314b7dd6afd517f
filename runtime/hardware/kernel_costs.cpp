#include "runtime/hardware/kernel_costs.h"

#include <initializer_list>

namespace gs {

KernelCosts scaled_costs(KernelCosts costs, double clock_ratio, double sm_ratio) {
  for (double* of_one_sm : {&costs.cycles_per_us, &costs.sm_load_bytes_per_us, &costs.epilogue_bytes_per_us,
                            &costs.split_k_bytes_per_us, &costs.stream_k_bytes_per_us, &costs.sm_instructions_per_us}) {
    *of_one_sm *= clock_ratio;
  }
  for (double* of_all : {&costs.l2_bytes_per_us, &costs.grouped_l2_bytes_per_us}) *of_all *= clock_ratio * sm_ratio;
  return costs;
}

}  // namespace gs
