#include <algorithm>
#include <array>

#include "runtime/ops/common/field_checks.h"
#include "runtime/ops/common/words.h"
#include "runtime/ops/gemm/spec/fields.h"
#include "runtime/ops/moe/fields.h"

namespace gs {
namespace {

constexpr std::array<std::string_view, 2> kNotForGrouped = {"batch", "out_scale_layout"};

Fields grouped_fields(const GroupedSpec& spec, const Fields& dense) {
  return with_dense_fields({{"op", "grouped"}, {"experts", spec.dense.batch}}, dense, kNotForGrouped);
}

}  // namespace

int64_t expert_count_field(const Fields& fields, std::string_view name, int64_t least) {
  const int64_t count = size_field(fields, name, least);
  if (count > kMaxExperts) {
    fail(ErrorKind::kUnsupported, "\"{}\" is {}, but the nearest supported is {}", name, count, kMaxExperts);
  }
  return count;
}

std::vector<FieldHelp> with_dense_help(std::vector<FieldHelp> own, std::span<const std::string_view> left_out) {
  for (const FieldHelp& help : gemm_field_help()) {
    const bool is_own = std::ranges::count(own, help.name, &FieldHelp::name) != 0;
    if (!is_own && std::ranges::count(left_out, help.name) == 0) own.push_back(help);
  }
  return own;
}

Fields with_dense_fields(Fields own, const Fields& dense, std::span<const std::string_view> left_out) {
  for (const auto& [name, value] : dense) {
    if (!own.has(name) && std::ranges::count(left_out, name) == 0) own.set(name, value);
  }
  return own;
}

std::span<const FieldHelp> grouped_field_help() {
  static const std::vector<FieldHelp> help =
      with_dense_help({{"experts", "whose weights are on this device"},
                       {"valid_n", "weight rows that are no padding (default n)"},
                       {"gather", "the rows of x are read through a map", true},
                       kRoutingHelp},
                      kNotForGrouped);
  return help;
}

Fields fields_of(const gemmsmith_grouped_problem& problem, const gemmsmith_gemm_problem& product) {
  Fields fields = fields_of(product);
  fields.set("experts", fields.integer_or("batch", 1));
  fields.set("gather", problem.gather != 0);
  if (problem.valid_n != 0) fields.set("valid_n", problem.valid_n);
  return fields;
}

GroupedSpec grouped_spec_of(const Fields& fields) {
  const int64_t experts = expert_count_field(fields, "experts", 1);
  Fields dense = fields;
  dense.set("batch", experts);
  GroupedSpec spec = {.dense = gemm_spec_of(dense),
                      .gather = fields.flag_or("gather", false),
                      .traffic = {word_field(fields, "routing", Routing::kRandom), experts, experts, 1}};
  if (spec.dense.output == Format::kNvfp4) {
    fail(ErrorKind::kUnsupported,
         "a grouped product has no nvfp4 output; the nearest supported is bf16 and then the quantize operation");
  }
  spec.valid_n = fields.has("valid_n") ? size_field(fields, "valid_n", 1) : spec.dense.n;
  if (spec.valid_n > spec.dense.n) bad_input("\"valid_n\" is {}, but \"n\" is only {}", spec.valid_n, spec.dense.n);
  if (is_gated(spec.dense.nonlinearity) && spec.valid_n % 2 != 0) {
    bad_input("\"valid_n\" is {}, but gate and up rows pair up, so it must be even", spec.valid_n);
  }
  return spec;
}

Fields fields_of(const GroupedSpec& spec) {
  Fields fields = grouped_fields(spec, fields_of(spec.dense));
  fields.set("valid_n", spec.valid_n);
  fields.set("gather", spec.gather);
  fields.set("routing", word_of(spec.traffic.routing));
  return fields;
}

Fields key_of(const GroupedSpec& spec) {
  Fields key = grouped_fields(spec, key_of(spec.dense));
  if (spec.valid_n != spec.dense.n) key.set("valid_n", spec.valid_n);
  if (spec.gather) key.set("gather", true);
  return key;
}

}  // namespace gs
