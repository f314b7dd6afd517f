// The parameter of the FP4 GEMV.
//
// A team of threads splits K over one unit of weight rows. A worker is a warp of teams, or one team of several
// warps. Its item of work is a unit for each team, for one token of one batch.
#pragma once

#include "kernels/args/divisor.h"
#include "kernels/args/gemv.h"

namespace gs {

constexpr int kFp4GemvBlocksPerSm = 2;

// Of a unit, and the fewest threads of a team: each thread then has 64 bytes of codes in flight.
GS_PORTABLE constexpr int fp4_gemv_rows(int load_bytes) { return 64 / load_bytes; }

// A plain NVFP4 matrix as its addresses take the fewest instructions: with strides in bytes, and any layout of scales
// as tiles of rows, in which bands of 32 rows lie 4 apart.
struct Fp4Matrix {
  const uint8_t* codes;
  const uint8_t* scales;
  uint64_t code_batch;
  uint64_t scale_batch;
  uint32_t code_row;
  uint32_t scale_tile;
  uint32_t scale_row;   // within a band
  uint32_t scale_quad;  // between groups of four columns
  uint32_t tile_rows_log2;

  GS_PORTABLE const uint8_t* codes_at(uint32_t batch, uint32_t row, uint32_t block) const {
    return codes + batch * code_batch + uint64_t{row} * code_row + uint64_t{block} * 8;
  }

  GS_PORTABLE const uint8_t* scales_at(uint32_t batch, uint32_t row, uint32_t block) const {
    const uint32_t tile = row >> tile_rows_log2;
    const uint32_t in_tile = row - (tile << tile_rows_log2);
    return scales + batch * scale_batch + uint64_t{tile} * scale_tile +
           (in_tile % 32 * scale_row + in_tile / 32 * 4 + block / 4 * scale_quad + block % 4);
  }
};

struct Fp4GemvArgs {
  Fp4Matrix weights;
  Fp4Matrix x;
  Epilogue epilogue;
  GemvUnits units;
  Divisor tokens;
  Divisor items_per_token;
  int32_t items;
  int32_t team_log2;
  int32_t steps;   // loads that a row takes
  int32_t rounds;  // loads of a row per thread and item; at least 1
  // In bytes, between the rows of a unit.
  uint32_t between_codes;
  uint32_t between_scales;
};

}  // namespace gs
