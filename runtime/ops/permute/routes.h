// Which columns go where: both of FBGEMM's permutes, checked and brought into one form.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/base/checked.h"

namespace gs {

// A run of columns that moves the same way in every row.
struct Segment {
  int source = 0;
  int destination = 0;
  int64_t source_offset = 0;
  int64_t destination_offset = 0;
  int64_t length = 0;
};

// A destination column is the sum of the segments that cover it, in their order, or zero if none does. Only reversed
// routes cover a column twice.
struct Routes {
  std::vector<int64_t> source_widths;
  std::vector<int64_t> destination_widths;
  std::vector<Segment> segments;
};

// The two below throw bad input, naming the position, for an offset that leaves a tensor or overlaps on output.

// permute_pooled_embs: output position i takes the columns from offsets[permute[i]] to offsets[permute[i] + 1].
Routes pooled_routes(std::span<const int64_t> offsets, std::span<const int64_t> permute);

// permute_multi_embedding: `rows` holds (input, output, input offset, output offset, length, next) for each segment.
constexpr int kSegmentRowSize = 6;
Routes multi_routes(std::span<const int32_t> input_widths, std::span<const int32_t> output_widths,
                    std::span<const int32_t> rows);

// The backward pass.
Routes reversed(Routes routes);

Size total_width(const std::vector<int64_t>& widths);

// The largest power of two that divides every offset, length and width.
int64_t granule_of(const Routes& routes);

// How many segments start where an earlier one does in the sources.
int64_t count_repeats(const Routes& routes);

}  // namespace gs
