// A dense problem's three forms: the C struct becomes fields, and fields become a spec, so there is one validation.
#pragma once

#include <span>

#include "gemmsmith/gemm.h"
#include "runtime/base/fields.h"
#include "runtime/ops/gemm/spec/spec.h"
#include "runtime/tactic/problem.h"

namespace gs {

std::span<const FieldHelp> gemm_field_help();

Fields fields_of(const gemmsmith_gemm_problem& problem);

// Throws bad input or, with the nearest supported combination, unsupported.
GemmSpec gemm_spec_of(Fields fields);

// Every field that applies to this problem, and those of them that make its cache key.
Fields fields_of(const GemmSpec& spec);
Fields key_of(const GemmSpec& spec);

}  // namespace gs
