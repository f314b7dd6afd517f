// One call of an MoE layer laid out: where its workspace's parts lie, and the arguments of each step.
#pragma once

#include "kernels/args/quantize.h"
#include "kernels/staging/reorder_job.h"
#include "runtime/ops/moe/grouped/product_step.h"
#include "runtime/ops/moe/spec/operands.h"

namespace gs {

// What a tactic decides about a layer, but for its products' kernels.
struct LayerPath {
  RowTiles tiles = RowTiles::kSorted;  // of the second product
  bool copies = false;                 // x is copied in sorted order, so that the first product need not gather
  CodeForm form = CodeForm::kPlain;    // of the quantised x and h, as the products ask
  bool first_writes_codes = false;     // of h, which then needs no quantising step
  bool products_quantize = false;      // x and h as they load them, so that neither needs one
  int first_tile_rows = 0;
  int second_tile_rows = 0;

  bool sorts() const { return tiles == RowTiles::kSorted; }
  bool finalizes() const { return tiles != RowTiles::kTokenSums; }
  bool has_quantizing_steps(const MoeSpec& spec) const { return spec.quantizes() && !products_quantize; }
  bool has_two_maps() const { return first_tile_rows != second_tile_rows; }
};

// Offsets. Rows in the workspace are padded to 16 values. docs/moe.md gives the total.
struct LayerWorkspace {
  Size ids;
  Size weights;
  Size row_of_slot;
  Size token_of_row;
  Size bands;
  Size second_bands;
  Size work_counters;
  Size x_codes;  // or act-order's copy, as with h
  Size x_scales;
  Size h;
  Size h_codes;
  Size h_scales;
  Size y;  // before the second product, the copy of x

  static LayerWorkspace reserve(const MoeSpec& spec, int64_t m, const LayerPath& path, Steps& steps);
};

// In the order in which they run. A layer leaves out those that it has no use for.
struct LayerArgs {
  RouteArgs route;
  SortArgs sort;
  QuantizeOperands quantize_x;
  ReorderJob reorder_x;
  CopyRowsArgs copy;
  GroupedProduct first;
  QuantizeOperands quantize_h;
  ReorderJob reorder_h;
  GroupedProduct second;
  FinalizeArgs finalize;
};

LayerArgs lay_out_layer(const MoeSpec& spec, const Call& call, const LayerWorkspace& workspace, const LayerPath& path);

// The sizes and formats of quantising `rows` inputs of this product.
QuantizeOperands quantized_input_shape(const GemmSpec& product, int64_t rows);

}  // namespace gs
