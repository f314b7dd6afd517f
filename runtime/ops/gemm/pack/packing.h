#pragma once

#include <cstdint>

#include "gemmsmith/gemm.h"
#include "runtime/device/device.h"
#include "runtime/ops/gemm/spec/spec.h"

namespace gs {

// Of the whole batch. Both throw bad input unless the spec's layout is packed.
int64_t packed_bytes(const GemmSpec& spec);

// The body of gemmsmith_pack; experts are a batch. `limits` is the device's description, or a verifier's.
void pack_weights(Device& device, const DeviceDescription& limits, const GemmSpec& spec,
                  const gemmsmith_pack_args& args, void* packed, Stream stream);

struct PackJob;
void pack_on_host(Device& device, const PackJob& job);

}  // namespace gs
