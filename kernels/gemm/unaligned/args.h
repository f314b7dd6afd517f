#pragma once

#include "kernels/args/unaligned.h"
#include "kernels/epilogue/product_tiles.h"

namespace gs {

struct UnalignedArgs {
  ProductTiles tiles;
  PackedLayout packed;
  const uint8_t* x_end;  // nothing is read from these on
  const uint8_t* weights_end;
  Divisor group_size;  // of plain INT4
  int32_t row_tiles;   // of 16 rows, in a CTA
};

}  // namespace gs
