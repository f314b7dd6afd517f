// The two problems' three forms: a C struct becomes fields, and fields become a spec, so there is one validation.
#pragma once

#include <span>

#include "gemmsmith/moe.h"
#include "runtime/base/fields.h"
#include "runtime/ops/moe/spec/specs.h"
#include "runtime/tactic/problem.h"

namespace gs {

std::span<const std::string_view> words_for(Router);

std::span<const FieldHelp> grouped_field_help();
std::span<const FieldHelp> moe_field_help();

// `product` is what `problem` points to, as this release knows it.
Fields fields_of(const gemmsmith_grouped_problem& problem, const gemmsmith_gemm_problem& product);
Fields fields_of(const gemmsmith_moe_problem& problem);

// Throw bad input or, with the nearest supported combination, unsupported.
GroupedSpec grouped_spec_of(const Fields& fields);
MoeSpec moe_spec_of(const Fields& fields);

// Every field that applies, and those that make the cache key. Neither the router nor the routing that tuning draws is
// in the key: an entry serves them all.
Fields fields_of(const GroupedSpec& spec);
Fields fields_of(const MoeSpec& spec);
Fields key_of(const GroupedSpec& spec);
Fields key_of(const MoeSpec& spec);

// For both files of definitions.
constexpr const char* kRoutingMeaning = "how tuning spreads the tokens: random (default), balanced or skewed";
void check_supported_count(std::string_view name, int64_t count, int64_t most);

// An operation's own fields, around those of the dense product that it shares.
std::vector<FieldHelp> with_dense_help(std::span<const FieldHelp> before, bool (*is_shared)(std::string_view),
                                       std::span<const FieldHelp> after);

}  // namespace gs
