#pragma once

#include <cstdint>

#include "gemmsmith/gemm.h"
#include "runtime/device/device.h"
#include "runtime/ops/gemm/spec/spec.h"

namespace gs {

// Of the whole batch. Both throw bad input unless the spec's layout is packed.
int64_t packed_bytes(const GemmSpec& spec);

// Verification has lossless packing invent exceptions, so that the kernels' code for them is checked too.
enum class Exceptions { kOnlyReal, kAlsoInvented };

// The body of gemmsmith_pack; experts are a batch. `limits` is the device's description, or a verifier's.
void pack_weights(Device& device, const DeviceDescription& limits, const GemmSpec& spec,
                  const gemmsmith_pack_args& args, void* packed, Stream stream,
                  Exceptions exceptions = Exceptions::kOnlyReal);

void unpack_weights(Device& device, const GemmSpec& spec, const void* packed, const gemmsmith_unpack_args& args,
                    Stream stream);

}  // namespace gs
