#include "runtime/ops/permute/spec.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>

#include "kernels/args/permute.h"
#include "runtime/base/error.h"
#include "runtime/ops/common/words.h"

namespace gs {
namespace {

constexpr std::array<FieldHelp, 7> kPermuteFieldHelp = {{
    {"features", "runs of columns in the outputs; tuning shuffles them"},
    {"width", "columns per feature"},
    {"format", "fp32 (default), fp16 or bf16"},
    {"inputs", "tensors that the features come from (default 1)"},
    {"outputs", "tensors that they go to (default 1)"},
    {"repeats", "features that repeat another, and so leave one unused (default 0)"},
    {"backward", "from the outputs' gradients to the inputs'", true},
}};

int64_t within_bounds(std::string_view name, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) bad_input("\"{}\" is {}, but must be from {} to {}", name, value, least, most);
  return value;
}

// Features are dealt out to the tensors in turn.
std::vector<int64_t> dealt_widths(const PermuteSpec& spec, int64_t tensors) {
  std::vector<int64_t> widths(tensors);
  for (int64_t i = 0; i < tensors; ++i) widths[i] = ceil_div(spec.features - i, tensors) * spec.width;
  return widths;
}

}  // namespace

std::span<const FieldHelp> permute_field_help() { return kPermuteFieldHelp; }

PermuteSpec permute_spec_of(const Fields& fields) {
  constexpr int64_t kMostColumns = PermuteEntry::kMaxIndex / 2;  // a sum's terms follow the columns in the table
  PermuteSpec spec;
  spec.features = within_bounds("features", fields.integer("features"), 1, kMostColumns);
  spec.width = within_bounds("width", fields.integer("width"), 1, kMostColumns / spec.features);
  spec.format = word_field(fields, "format", Format::kFp32);
  if (spec.format > Format::kFp32) {
    fail(ErrorKind::kUnsupported, "a permute of {} is not supported; the nearest supported are bf16, fp16 and fp32",
         word_of(spec.format));
  }
  const int64_t most_tensors = std::min<int64_t>(spec.features, kMaxPermuteTensors);
  spec.inputs = within_bounds("inputs", fields.integer_or("inputs", 1), 1, most_tensors);
  spec.outputs = within_bounds("outputs", fields.integer_or("outputs", 1), 1, most_tensors);
  spec.repeats = within_bounds("repeats", fields.integer_or("repeats", 0), 0, spec.features - 1);
  spec.backward = fields.flag_or("backward", false);
  return spec;
}

Fields fields_of(const PermuteSpec& spec) {
  return {
      {"op", "permute"},       {"features", spec.features}, {"width", spec.width},     {"format", word_of(spec.format)},
      {"inputs", spec.inputs}, {"outputs", spec.outputs},   {"repeats", spec.repeats}, {"backward", spec.backward}};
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
