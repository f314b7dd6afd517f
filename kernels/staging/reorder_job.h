// Act-order: copies 16-bit rows with their columns in the order that sorted weights have. An index is 8 columns.
#pragma once

#include "kernels/args/grouped.h"
#include "kernels/primitives/unaligned_load.h"

namespace gs {

// Strides count elements.
struct ReorderJob {
  static constexpr int kColumns = kVectorBytes / 2;

  const uint16_t* x;
  int64_t x_stride;
  int64_t x_part_stride;
  uint16_t* out;  // its rows are aligned, and are padded with zeros
  int64_t out_stride;
  const int32_t* orders;  // [part or expert][k]
  int64_t k;
  int64_t rows;  // of a part; in an MoE layer, its slots
  int64_t parts;

  // In an MoE layer each slot has the order of its expert.
  ExpertIds slots;
  const int32_t* row_of_slot;  // null: every slot is its own row
  int32_t slots_per_x_row;     // 0: x has the output's rows

  GS_PORTABLE int64_t count() const { return parts * rows * (out_stride / kColumns); }

  GS_PORTABLE void operator()(int64_t index) const {
    const int64_t line = index / (out_stride / kColumns);
    const int64_t first = index * kColumns - line * out_stride;
    const int64_t part = parts == 1 ? 0 : line / rows;
    const int64_t owner = slots.ids != nullptr ? slots.local(slots.ids[line]) : part;
    if (owner < 0) return;
    const int64_t row = row_of_slot != nullptr ? row_of_slot[line] : line;
    const int64_t source = slots_per_x_row > 0 ? line / slots_per_x_row : row - part * rows;
    const uint16_t* from = x + part * x_part_stride + source * x_stride;
    constexpr uint32_t kNan = 0x7FFF;  // in both formats, for a column that is out of range
    Vector vector = {};
    GS_UNROLLED
    for (int i = 0; i < kColumns; ++i) {
      if (first + i >= k) continue;
      const int64_t column = orders[owner * k + first + i];
      vector.words[i / 2] |= (column >= 0 && column < k ? from[column] : kNan) << (16 * (i % 2));
    }
    *reinterpret_cast<Vector*>(out + row * out_stride + first) = vector;
  }
};

}  // namespace gs
