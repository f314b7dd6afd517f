// cuBLASLt's own first choice, the algorithms it offers for one M, and one of either by name (or null).
#pragma once

#include <memory>
#include <string_view>

#include "runtime/ops/gemm/spec/spec.h"
#include "runtime/tactic/problem.h"

namespace gs {

Tactics cublaslt_tactics(const GemmSpec& spec, const Target& target);
Tactics discover_cublaslt_tactics(const GemmSpec& spec, Device& device, int64_t m);
std::unique_ptr<Tactic> cublaslt_tactic_named(const GemmSpec& spec, const Target& target, std::string_view name);

}  // namespace gs
