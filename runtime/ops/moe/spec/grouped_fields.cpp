#include <algorithm>
#include <array>

#include "kernels/args/grouped.h"
#include "runtime/base/error.h"
#include "runtime/ops/common/field_table.h"
#include "runtime/ops/gemm/spec/fields.h"
#include "runtime/ops/moe/spec/fields.h"

namespace gs {
namespace {

// Of the dense product's fields.
bool is_for_grouped(std::string_view name) {
  return name != "op" && name != "batch" && name != "out_scale_layout" && name != "act_order";
}

void check_valid_n(GroupedSpec& spec) {
  if (spec.valid_n > spec.dense.n) bad_input("\"valid_n\" is {}, but \"n\" is only {}", spec.valid_n, spec.dense.n);
  if (is_gated(spec.dense.nonlinearity) && spec.valid_n % 2 != 0) {
    bad_input("\"valid_n\" is {}, but gate and up rows pair up, so it must be even", spec.valid_n);
  }
}

// Before the dense product's fields.
const FieldTable<GroupedSpec>& grouped_sizes() {
  static const FieldTable<GroupedSpec> table = {
      {.place = GS_WORKLOAD_FIELD(experts, traffic.experts),
       .meaning = "whose weights are on this device",
       .is_required = true,
       .least = 1,
       .in_key = InKey::kAlways,
       .check = [](GroupedSpec& spec) { check_supported_count("experts", spec.traffic.experts, kMaxExperts); }},
  };
  return table;
}

// After them.
const FieldTable<GroupedSpec>& grouped_options() {
  static const FieldTable<GroupedSpec> table = {
      {.place = GS_FIELD(gemmsmith_grouped_problem, valid_n),
       .meaning = "weight rows that are no padding (default n)",
       .least = 1,
       .set_default = [](GroupedSpec& spec) { spec.valid_n = spec.dense.n; },
       .check = check_valid_n},
      {.place = GS_FIELD(gemmsmith_grouped_problem, gather), .meaning = "the rows of x are read through a map"},
      {.place = GS_WORKLOAD_FIELD(routing, traffic.routing), .meaning = kRoutingMeaning, .in_key = InKey::kNever},
  };
  return table;
}

void add_grouped_fields(const Fields& dense, Fields& fields) {
  for (const auto& [name, value] : dense) {
    if (is_for_grouped(name)) fields.set(name, value);
  }
}

}  // namespace

void check_supported_count(std::string_view name, int64_t count, int64_t most) {
  if (count > most) fail(ErrorKind::kUnsupported, "\"{}\" is {}, but the nearest supported is {}", name, count, most);
}

std::vector<FieldHelp> with_dense_help(std::span<const FieldHelp> before, bool (*is_shared)(std::string_view),
                                       std::span<const FieldHelp> after) {
  std::vector<FieldHelp> help(before.begin(), before.end());
  for (const FieldHelp& dense : gemm_field_help()) {
    if (is_shared(dense.name)) help.push_back(dense);
  }
  help.insert(help.end(), after.begin(), after.end());
  return help;
}

std::span<const FieldHelp> grouped_field_help() {
  static const auto help = with_dense_help(grouped_sizes().help(), is_for_grouped, grouped_options().help());
  return help;
}

Fields fields_of(const gemmsmith_grouped_problem& problem, const gemmsmith_gemm_problem& product) {
  Fields fields = fields_of(product);
  fields.set("experts", fields.integer_or("batch", 1));
  grouped_options().read_c(&problem, fields);
  return fields;
}

GroupedSpec grouped_spec_of(const Fields& fields) {
  GroupedSpec spec;
  grouped_sizes().read(fields, spec);
  spec.traffic.total = spec.traffic.experts;

  Fields dense = fields;
  dense.set("batch", spec.traffic.experts);
  spec.dense = gemm_spec_of(std::move(dense));
  if (has_block_scales(spec.dense.output)) {
    fail(ErrorKind::kUnsupported,
         "a grouped product has no {} output; the nearest supported is bf16 and then the quantize operation",
         word_of(spec.dense.output));
  }
  if (spec.dense.act_order) fail(ErrorKind::kUnsupported, "a grouped product has no \"act_order\"; an MoE layer has");
  grouped_options().read(fields, spec);
  return spec;
}

Fields fields_of(const GroupedSpec& spec) {
  Fields fields = {{"op", "grouped"}};
  grouped_sizes().write(spec, fields);
  add_grouped_fields(fields_of(spec.dense), fields);
  grouped_options().write(spec, fields);
  return fields;
}

Fields key_of(const GroupedSpec& spec) {
  Fields key = {{"op", "grouped"}};
  grouped_sizes().write_key(spec, key);
  add_grouped_fields(key_of(spec.dense), key);
  grouped_options().write_key(spec, key);
  return key;
}

}  // namespace gs
