#include "runtime/ops/permute/routes.h"

#include <algorithm>
#include <numeric>
#include <string_view>
#include <utility>

#include "kernels/args/permute.h"
#include "runtime/base/checked.h"
#include "runtime/base/error.h"

namespace gs {
namespace {

void check_feature_offsets(std::span<const int64_t> offsets) {
  if (offsets.empty()) bad_input("permute: there are no offsets, but there must be one more than the features");
  if (offsets.front() != 0) bad_input("permute: offsets[0] is {}, but offsets are prefix sums from 0", offsets.front());
  for (size_t i = 1; i < offsets.size(); ++i) {
    if (offsets[i] < offsets[i - 1]) {
      bad_input("permute: offsets[{}] is {}, below the {} before it; offsets are prefix sums of the features' widths",
                i, offsets[i], offsets[i - 1]);
    }
  }
}

std::vector<int64_t> checked_tensor_widths(std::string_view side, std::span<const int32_t> widths) {
  if (widths.empty() || widths.size() > kMaxPermuteTensors) {
    fail(widths.empty() ? ErrorKind::kBadInput : ErrorKind::kUnsupported,
         "permute: there are {} {} tensors, but one operation takes 1 to {}", widths.size(), side, kMaxPermuteTensors);
  }
  for (size_t i = 0; i < widths.size(); ++i) {
    if (widths[i] < 0) bad_input("permute: {}_widths[{}] is {}, but a width cannot be negative", side, i, widths[i]);
  }
  return {widths.begin(), widths.end()};
}

void check_inside_tensor(size_t row, std::string_view side, const std::vector<int64_t>& widths, int tensor,
                         int64_t offset, int64_t length) {
  if (tensor < 0 || tensor >= std::ssize(widths)) {
    bad_input("permute: segment {} names {} {}, but they are numbered 0 to {}", row, side, tensor, widths.size() - 1);
  }
  if (offset < 0 || length < 0 || offset + length > widths[tensor]) {
    bad_input("permute: segment {} has offset {} and length {}, which leaves {} {}, whose width is {}", row, offset,
              length, side, tensor, widths[tensor]);
  }
}

void check_outputs_disjoint(const std::vector<Segment>& segments) {
  std::vector<size_t> order(segments.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t i) { return segments[i].length == 0; });
  const auto place = [&](size_t i) { return std::pair(segments[i].destination, segments[i].destination_offset); };
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return place(a) < place(b); });
  for (size_t i = 1; i < order.size(); ++i) {
    const Segment& before = segments[order[i - 1]];
    const Segment& after = segments[order[i]];
    if (before.destination == after.destination &&
        before.destination_offset + before.length > after.destination_offset) {
      bad_input("permute: segments {} and {} overlap at column {} of output {}; a column may be written only once",
                order[i - 1], order[i], after.destination_offset, after.destination);
    }
  }
}

}  // namespace

Routes pooled_routes(std::span<const int64_t> offsets, std::span<const int64_t> permute) {
  check_feature_offsets(offsets);
  const int64_t features = std::ssize(offsets) - 1;
  std::vector<Segment> segments;
  segments.reserve(permute.size());
  Size width = 0;
  for (const int64_t feature : permute) {
    if (feature < 0 || feature >= features) {
      bad_input("permute: permute[{}] is {}, but there are {} features, numbered from 0", segments.size(), feature,
                features);
    }
    const int64_t length = offsets[feature + 1] - offsets[feature];
    segments.push_back({.source_offset = offsets[feature], .destination_offset = width.value(), .length = length});
    width = width + length;
  }
  if (width.overflowed()) bad_input("permute: the width of the {} output features overflows 64 bits", permute.size());
  return {{offsets.back()}, {width.value()}, std::move(segments)};
}

Routes multi_routes(std::span<const int32_t> input_widths, std::span<const int32_t> output_widths,
                    std::span<const int32_t> rows) {
  Routes routes{checked_tensor_widths("input", input_widths), checked_tensor_widths("output", output_widths), {}};
  for (size_t row = 0; row < rows.size() / kSegmentRowSize; ++row) {
    const auto values = rows.subspan(row * kSegmentRowSize, kSegmentRowSize);
    const Segment segment{values[0], values[1], values[2], values[3], values[4]};
    check_inside_tensor(row, "input", routes.source_widths, segment.source, segment.source_offset, segment.length);
    check_inside_tensor(row, "output", routes.destination_widths, segment.destination, segment.destination_offset,
                        segment.length);
    routes.segments.push_back(segment);
  }
  check_outputs_disjoint(routes.segments);
  return routes;
}

Routes reversed(Routes routes) {
  std::swap(routes.source_widths, routes.destination_widths);
  for (Segment& segment : routes.segments) {
    std::swap(segment.source, segment.destination);
    std::swap(segment.source_offset, segment.destination_offset);
  }
  return routes;
}

Size total_width(const std::vector<int64_t>& widths) { return std::accumulate(widths.begin(), widths.end(), Size(0)); }

int64_t granule_of(const Routes& routes) {
  int64_t bits = 0;
  for (const int64_t width : routes.source_widths) bits |= width;
  for (const int64_t width : routes.destination_widths) bits |= width;
  for (const Segment& segment : routes.segments) {
    if (segment.length > 0) bits |= segment.source_offset | segment.destination_offset | segment.length;
  }
  return bits == 0 ? 1 : bits & -bits;
}

int64_t count_repeats(const Routes& routes) {
  std::vector<std::pair<int, int64_t>> starts;
  for (const Segment& segment : routes.segments) {
    if (segment.length > 0) starts.emplace_back(segment.source, segment.source_offset);
  }
  std::sort(starts.begin(), starts.end());
  return starts.end() - std::unique(starts.begin(), starts.end());
}

}  // namespace gs
