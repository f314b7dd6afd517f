// Quantisation as a step of any tactic.
#pragma once

#include "kernels/args/quantize.h"
#include "runtime/device/device.h"
#include "runtime/plan/plan.h"

namespace gs {

// Of `shape`, only the sizes, the output format and the scale layout are read.
Launch quantize_launch(const Kernel* kernel, const QuantizeOperands& shape, const DeviceDescription& device);

void quantize_on_host(Device& device, const QuantizeOperands& operands, bool dynamic);

inline void run_on_host(Device& device, const QuantizeArgs& args) { quantize_on_host(device, args.operands, false); }

}  // namespace gs
