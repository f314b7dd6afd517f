#include "runtime/ops/common/formats.h"

#include <algorithm>
#include <span>
#include <vector>

#include "runtime/base/checked.h"
#include "runtime/base/error.h"
#include "runtime/ops/common/words.h"

namespace gs {
namespace {

static_assert(std::ranges::all_of(kFormats, [](const FormatTraits& row) { return &traits_of(row.format) == &row; }),
              "the rows of kFormats must follow the values of Format");

}  // namespace

double bytes_per_value(Format format, int64_t group_size, bool zero_points) {
  const FormatTraits& traits = traits_of(format);
  const double bytes = traits.bits / 8.0;
  if (has_groups(format)) return bytes + (traits.scale_bytes + (zero_points ? 1 : 0)) / static_cast<double>(group_size);
  return has_scale_layouts(format) ? bytes + static_cast<double>(traits.scale_bytes) / traits.block : bytes;
}

ScaleShape activation_scale_shape(Format activations, int64_t m, int64_t k) {
  const FormatTraits& traits = traits_of(activations);
  const int64_t blocks = ceil_div(k, traits.block);
  return traits.scaling == Scaling::kBlock ? ScaleShape{blocks, m} : ScaleShape{m, blocks};
}

std::string format_names_where(bool (*test)(Format)) {
  std::vector<std::string_view> names;
  for (const FormatTraits& row : kFormats) {
    if (test(row.format)) names.emplace_back(row.name);
  }
  return one_of(names);
}

std::string weight_format_names() {
  return format_names_where([](Format format) { return default_product(format) != nullptr; });
}

std::string activation_format_names(Format weights) {
  std::vector<std::string_view> names;
  for (const FormatTraits& row : kFormats) {
    if (find_product(weights, row.format) != nullptr) names.emplace_back(row.name);
  }
  return one_of(names);
}

void check_weight_format(Format weights) {
  if (default_product(weights) != nullptr) return;
  fail(ErrorKind::kUnsupported, "{} weights are not supported; the nearest supported are {}", word_of(weights),
       format_names_where(is_16_bit));
}

void check_product(Format weights, Format activations) {
  if (find_product(weights, activations) != nullptr) return;
  fail(ErrorKind::kUnsupported,
       "no kernel multiplies {0} weights by {1} activations; the nearest supported is {0} weights with {2} "
       "activations",
       word_of(weights), word_of(activations), activation_format_names(weights));
}

void check_unscaled(std::string_view what, Format format) {
  if (is_unscaled(format)) return;
  fail(ErrorKind::kUnsupported, "{} {} is not supported; the nearest supported are {}", what, word_of(format),
       format_names_where(is_unscaled));
}

void check_row_length(std::string_view name, int64_t length, Format format, std::string_view role) {
  const int multiple = traits_of(format).k_multiple;
  if (length % multiple == 0) return;
  fail(ErrorKind::kUnsupported,
       "\"{}\" is {}, but {} {} need a multiple of {}; the nearest supported is {}, padded with zeros", name, length,
       word_of(format), role, multiple, round_up(length, multiple).value());
}

}  // namespace gs
