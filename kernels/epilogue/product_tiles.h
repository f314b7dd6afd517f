// A dense or a grouped product cut into tiles, for the kernels that serve both.
#pragma once

#include "kernels/args/divisor.h"
#include "kernels/epilogue/grouped_epilogue.h"

namespace gs {

struct ProductTile {
  int32_t weight_batch;  // the expert, if grouped
  int32_t token_batch;
  int32_t first_token;
  int32_t end_token;  // the same for a tile with no work
  int32_t column;     // counts tiles along N
};

struct ProductTiles {
  GroupedProduct product;  // of a dense one, `dense` and `out_channels`
  RowSchedule schedule;
  RowOrder rows;
  Divisor columns;
  Divisor token_tiles;   // of a dense product
  int32_t first_column;  // likewise: it may skip some
  int32_t tile_tokens;
  int32_t count;
  int32_t is_grouped;

  GS_PORTABLE ProductTile at(int32_t index) const {
    if (is_grouped != 0) {
      const Band band = schedule.band_at(columns.quotient(index));
      if (band.expert < 0) return {};
      const auto item = item_in(band, index, columns.value, tile_tokens);
      return {band.expert, 0, item.first_row, item.row_limit, item.weight_tile};
    }
    const int32_t matrix_column = token_tiles.quotient(index);
    const int32_t batch = columns.quotient(matrix_column);
    const int32_t first = token_tiles.remainder(index) * tile_tokens;
    const auto tokens = static_cast<int32_t>(product.dense.m);
    return {batch, batch, first, tokens - first < tile_tokens ? tokens : first + tile_tokens,
            first_column + columns.remainder(matrix_column)};
  }

  // -1 for a gathered row that is out of range.
  GS_PORTABLE int32_t x_row(int32_t token) const { return is_grouped != 0 ? product.x_rows.at(token) : token; }

  // As finish_output. The sums of a token without a row of x may be anything.
  GS_PORTABLE void finish(const ProductTile& tile, int32_t token, int64_t channel, float first, float second) const {
    if (is_grouped == 0) {
      return finish_output(product.dense.epilogue, rows, tile.token_batch, token, channel, first, second);
    }
    const int32_t row = x_row(token);
    finish_grouped_output(product, rows, tile.weight_batch, token, row, channel, row < 0 ? 0 : first,
                          row < 0 ? 0 : second);
  }
};

}  // namespace gs
