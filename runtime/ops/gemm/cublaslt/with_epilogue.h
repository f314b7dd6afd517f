// cuBLASLt's FP32 sums followed by our epilogue, where it lacks the problem's own. The sums take four bytes of
// workspace each, so no problem lists these: the tuner discovers them, and they serve from a cache entry.
#pragma once

#include <memory>
#include <string_view>

#include "runtime/ops/gemm/spec/spec.h"
#include "runtime/tactic/problem.h"

namespace gs {

Tactics discover_cublaslt_with_epilogue(const GemmSpec& spec, Device& device, int64_t m);

// Null for another name.
std::unique_ptr<Tactic> cublaslt_with_epilogue_named(const GemmSpec& spec, const Target& target, std::string_view name);

}  // namespace gs
