// What the dense and the grouped tactics need of each generation's main loop.
#pragma once

#include <string_view>

#include "runtime/ops/gemm/sm80/row_operands.h"
#include "runtime/ops/gemm/sm80/sm80_kernel.h"
#include "runtime/ops/gemm/sm90/sm90_kernel.h"
#include "runtime/ops/gemm/sm90/tma_operands.h"
#include "runtime/registry/families/grouped.h"
#include "runtime/registry/families/sm80.h"

namespace gs {

struct Sm90Generation {
  using Args = Sm90Args;

  static constexpr std::string_view kDenseFamily = "gemm";
  static constexpr std::string_view kGroupedFamily = "grouped";

  static TileShape dense_shape(const Fields& knobs) { return tile_shape_from(knobs); }
  static TileShape grouped_shape(const Fields& knobs) { return grouped_shape_from(knobs); }

  static constexpr auto kMakeKernel = sm90_kernel;
  static constexpr auto kCheckOperands = check_sm90_operands;
  static constexpr auto kFillArgs = fill_sm90_args;
};

struct Sm80Generation {
  using Args = Sm80Args;

  static constexpr std::string_view kDenseFamily = "gemm_mma";
  static constexpr std::string_view kGroupedFamily = "grouped_mma";

  static TileShape dense_shape(const Fields& knobs) { return sm80_shape_from(knobs); }
  static TileShape grouped_shape(const Fields& knobs) { return sm80_shape_from(knobs); }

  static constexpr auto kMakeKernel = sm80_kernel;
  static constexpr auto kCheckOperands = check_sm80_operands;
  static constexpr auto kFillArgs = fill_sm80_args;
};

}  // namespace gs
