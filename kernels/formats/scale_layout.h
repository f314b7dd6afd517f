// Where one-byte block scales lie. `column` counts blocks along K; `columns` is the number a row has, or the row
// stride of linear scales.
#pragma once

#include "kernels/args/formats.h"

namespace gs {

GS_PORTABLE constexpr int64_t scale_offset(ScaleLayout layout, int64_t row, int64_t column, int64_t columns) {
  const int64_t quads = (columns + 3) >> 2;
  if (layout == ScaleLayout::k8x4) return ((row >> 3) * quads + (column >> 2)) * 32 + (row & 7) * 4 + (column & 3);
  if (layout == ScaleLayout::k128x4) {
    return ((row >> 7) * quads + (column >> 2)) * 512 + (row & 31) * 16 + (row >> 5 & 3) * 4 + (column & 3);
  }
  return row * columns + column;
}

// Of one matrix, padding included.
GS_PORTABLE constexpr int64_t scale_count(ScaleLayout layout, int64_t rows, int64_t columns) {
  if (layout == ScaleLayout::kLinear) return rows * columns;
  const int64_t tile_rows = layout == ScaleLayout::k8x4 ? 8 : 128;
  return (rows + tile_rows - 1) / tile_rows * tile_rows * ((columns + 3) / 4 * 4);
}

}  // namespace gs
