#include "runtime/ops/permute/spec.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>

#include "kernels/args/permute.h"
#include "runtime/base/error.h"
#include "runtime/ops/common/field_table.h"
#include "runtime/ops/common/formats.h"

namespace gs {
namespace {

constexpr int64_t kMostColumns = PermuteEntry::kMaxIndex / 2;  // a sum's terms follow the columns in the table

void check_bounds(std::string_view name, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) bad_input("\"{}\" is {}, but must be from {} to {}", name, value, least, most);
}

int64_t most_tensors(const PermuteSpec& spec) { return std::min<int64_t>(spec.features, kMaxPermuteTensors); }

const FieldTable<PermuteSpec>& permute_fields() {
  static const FieldTable<PermuteSpec> table = {
      {.place = GS_WORKLOAD_FIELD(features, features),
       .meaning = "runs of columns in the outputs; tuning shuffles them",
       .is_required = true,
       .in_key = InKey::kAlways,
       .check = [](PermuteSpec& spec) { check_bounds("features", spec.features, 1, kMostColumns); }},
      {.place = GS_WORKLOAD_FIELD(width, width),
       .meaning = "columns per feature",
       .is_required = true,
       .in_key = InKey::kAlways,
       .check = [](PermuteSpec& spec) { check_bounds("width", spec.width, 1, kMostColumns / spec.features); }},
      {.place = GS_WORKLOAD_FIELD(format, format),
       .meaning = format_names_where(is_unscaled) + " (default fp32)",
       .in_key = InKey::kAlways,
       .check = [](PermuteSpec& spec) { check_unscaled("a permute of", spec.format); }},
      {.place = GS_WORKLOAD_FIELD(inputs, inputs),
       .meaning = "tensors that the features come from (default 1)",
       .check = [](PermuteSpec& spec) { check_bounds("inputs", spec.inputs, 1, most_tensors(spec)); }},
      {.place = GS_WORKLOAD_FIELD(outputs, outputs),
       .meaning = "tensors that they go to (default 1)",
       .check = [](PermuteSpec& spec) { check_bounds("outputs", spec.outputs, 1, most_tensors(spec)); }},
      {.place = GS_WORKLOAD_FIELD(repeats, repeats),
       .meaning = "features that repeat another, and so leave one unused (default 0)",
       .check = [](PermuteSpec& spec) { check_bounds("repeats", spec.repeats, 0, spec.features - 1); }},
      {.place = GS_WORKLOAD_FIELD(backward, backward), .meaning = "from the outputs' gradients to the inputs'"},
  };
  return table;
}

// Features are dealt out to the tensors in turn.
std::vector<int64_t> dealt_widths(const PermuteSpec& spec, int64_t tensors) {
  std::vector<int64_t> widths(tensors);
  for (int64_t i = 0; i < tensors; ++i) widths[i] = ceil_div(spec.features - i, tensors) * spec.width;
  return widths;
}

}  // namespace

std::span<const FieldHelp> permute_field_help() { return permute_fields().help(); }

PermuteSpec permute_spec_of(const Fields& fields) {
  PermuteSpec spec;
  permute_fields().read(fields, spec);
  return spec;
}

Fields fields_of(const PermuteSpec& spec) {
  Fields fields = {{"op", "permute"}};
  permute_fields().write(spec, fields);
  return fields;
}

Fields key_of(const PermuteSpec& spec) {
  Fields key = {{"op", "permute"}};
  permute_fields().write_key(spec, key);
  return key;
}

Fields sizes_of(const Routes& routes) {
  const auto moves = [](const Segment& segment) { return segment.length > 0; };
  const int64_t features = std::max<int64_t>(1, std::count_if(routes.segments.begin(), routes.segments.end(), moves));
  const int64_t granule = granule_of(routes);
  const int64_t mean_width = total_width(routes.destination_widths).value() / features;
  return {{"features", features},
          {"width", (mean_width / granule | 1) * granule},
          {"inputs", std::min<int64_t>(std::ssize(routes.source_widths), features)},
          {"outputs", std::min<int64_t>(std::ssize(routes.destination_widths), features)},
          {"repeats", count_repeats(routes)}};
}

Routes sample_routes(const PermuteSpec& spec) {
  std::mt19937_64 random(spec.features);
  std::vector<int64_t> order(spec.features);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  if (spec.repeats > 0) {
    const int64_t used = spec.features - spec.repeats;
    std::generate(order.begin() + used, order.end(), [&] { return order[random() % used]; });
    std::shuffle(order.begin(), order.end(), random);
  }

  Routes routes = {dealt_widths(spec, spec.inputs), dealt_widths(spec, spec.outputs), {}};
  routes.segments.reserve(order.size());
  for (int64_t position = 0; position < spec.features; ++position) {
    routes.segments.push_back({.source = static_cast<int>(order[position] % spec.inputs),
                               .destination = static_cast<int>(position % spec.outputs),
                               .source_offset = order[position] / spec.inputs * spec.width,
                               .destination_offset = position / spec.outputs * spec.width,
                               .length = spec.width});
  }
  return routes;
}

}  // namespace gs
