#include "runtime/ops/moe/layer/wiring.h"

#include <utility>

#include "runtime/ops/gemm/staging/reordering.h"

namespace gs {
namespace {

int64_t padded_width(int64_t width) { return round_up(width, 16).value(); }

int64_t scales_per_row(const GemmSpec& product) {
  if (is_unscaled(product.activations)) return 0;
  return product.activations == Format::kFp8Block ? ceil_div(product.k, 128) : 1;
}

Size scale_bytes(const GemmSpec& product, int64_t rows) { return Size(rows) * scales_per_row(product) * sizeof(float); }

struct HalfRows {
  const void* data;
  int64_t rows;
  int64_t stride;
  Format format;
};

struct QuantizedRows {
  void* codes;
  float* scales;
};

// Gives a product its x: these rows, or what the returned step makes of them.
QuantizeOperands feed(const GemmSpec& spec, const LayerPath& path, const HalfRows& input,
                      const QuantizedRows& quantized, GemmOperands& dense) {
  dense.x.layout = Layout::kPlain;
  if (is_unscaled(spec.activations) || path.products_quantize) {
    dense.x.data = input.data;
    dense.x.row_stride = input.stride;
    dense.x.format = input.format;
    return {};
  }
  QuantizeOperands step = quantized_input_shape(spec, input.rows);
  step.x = input.data;
  step.x_stride = input.stride;
  step.input = input.format;
  dense.x.data = step.out = quantized.codes;
  dense.x.row_stride = step.out_stride = padded_width(spec.k);
  step.scales = quantized.scales;
  step.form = path.form;
  if (spec.activations == Format::kFp8Block) {
    dense.x.format = Format::kFp8Block;
    dense.x.scales = quantized.scales;
    dense.x.scale_stride = step.scale_stride = input.rows;
    dense.x.group_size = 128;
  } else {
    dense.x.format = path.form == CodeForm::kWidened ? Format::kBf16 : kernel_format(spec.activations);
    dense.epilogue.token_scales = {quantized.scales, 0, 1};
  }
  return step;
}

class LayerWiring {
 public:
  LayerWiring(const MoeSpec& spec, const Call& call, const LayerWorkspace& offsets, const LayerPath& path)
      : spec_(spec),
        given_(*static_cast<const MoeOperands*>(call.operands)),
        workspace_(call.workspace),
        offsets_(offsets),
        path_(path),
        tokens_(static_cast<int32_t>(call.m)),
        top_k_(static_cast<int32_t>(spec.traffic().top_k)),
        rows_(tokens_ * top_k_),
        slots_(given_.slots),
        weights_(given_.weights) {}

  LayerArgs wire() {
    LayerArgs args = {};
    if (spec_.routes()) wire_router(args.route);
    if (path_.sorts()) wire_sort(args.sort);
    wire_first(args);
    if (path_.copies) wire_copy(args);
    wire_second(args);
    if (spec_.reorders()) {
      args.reorder_x = reorder(spec_.first.dense, args.sort, top_k_, offsets_.x_codes, args.first);
      args.reorder_h = reorder(spec_.second.dense, args.sort, 0, offsets_.h_codes, args.second);
    }
    wire_finalize(args);
    return args;
  }

 private:
  template <class Type>
  Type* at(Size offset) const {
    return workspace_at<Type>(workspace_, offset);
  }

  void wire_router(RouteArgs& route) {
    route = given_.route;
    if (route.ids == nullptr) route.ids = at<int32_t>(offsets_.ids);
    if (route.weights == nullptr) route.weights = at<float>(offsets_.weights);
    slots_.ids = route.ids;
    weights_ = route.weights;
  }

  TileMap map_at(Size offset, int tile_rows) const {
    return {at<Band>(offset), static_cast<int32_t>(most_tiles(rows_, slots_.experts, tile_rows)), tile_rows};
  }

  void wire_sort(SortArgs& sort) const {
    sort = {.slots = slots_,
            .slot_count = rows_,
            .top_k = top_k_,
            .ranking_warps = 0,
            .row_of_slot = at<int32_t>(offsets_.row_of_slot),
            .token_of_row = at<int32_t>(offsets_.token_of_row),
            .map = map_at(offsets_.bands, path_.first_tile_rows),
            .work_counters = at<uint32_t>(offsets_.work_counters),
            .flags = given_.flags};
    if (path_.has_two_maps()) sort.second_map = map_at(offsets_.second_bands, path_.second_tile_rows);
  }

  void wire_first(LayerArgs& args) const {
    GroupedProduct& first = args.first = given_.first;
    first.dense.m = rows_;
    args.quantize_x = feed(spec_.first.dense, path_, {given_.x, tokens_, given_.x_stride, spec_.activations()},
                           {at<void>(offsets_.x_codes), at<float>(offsets_.x_scales)}, first.dense);
    first.x_rows = {args.sort.token_of_row, top_k_, tokens_};
    first.x_weights = spec_.weight_on_input ? weights_ : nullptr;
    first.dense.epilogue.out = at<void>(offsets_.h);
    first.dense.epilogue.out_stride = padded_width(spec_.intermediate());
  }

  // FP8 codes and their scales together take less room than the second product's output will.
  void wire_copy(LayerArgs& args) const {
    GroupedProduct& first = args.first;
    Matrix& x = first.dense.x;
    const int64_t value_bytes = bits_of(x.format) / 8;
    const int64_t stride = padded_width(spec_.hidden());
    args.copy = {.x = static_cast<const uint8_t*>(x.data),
                 .x_stride_bytes = x.row_stride * value_bytes,
                 .rows = at<uint8_t>(offsets_.y),
                 .row_stride_bytes = stride * value_bytes,
                 .row_bytes = spec_.hidden() * value_bytes,
                 .scales = at<float>(offsets_.x_scales),
                 .row_scales = at<float>(offsets_.y + Size(rows_) * stride),
                 .scales_per_row = scales_per_row(spec_.first.dense),
                 .row_of_slot = args.sort.row_of_slot,
                 .tokens = tokens_,
                 .top_k = top_k_};
    first.x_rows = {nullptr, 1, rows_};
    x.data = args.copy.rows;
    x.row_stride = stride;
    if (has_epilogue_scales(x.format)) first.dense.epilogue.token_scales.values = args.copy.row_scales;
    if (x.format != Format::kFp8Block) return;
    x.scales = args.copy.row_scales;
    x.scale_stride = rows_;
  }

  void wire_second(LayerArgs& args) const {
    const Epilogue& h = args.first.dense.epilogue;
    GroupedProduct& second = args.second = given_.second;
    second.dense.m = rows_;
    args.quantize_h = feed(spec_.second.dense, path_, {h.out, rows_, h.out_stride, h.out_format},
                           {at<void>(offsets_.h_codes), at<float>(offsets_.h_scales)}, second.dense);
    if (path_.first_writes_codes) write_codes(args.quantize_h, args.first.dense);
    second.x_rows = {nullptr, 1, rows_};
    const bool is_last = !path_.finalizes();
    second.dense.epilogue.out = is_last ? given_.out : at<void>(offsets_.y);
    second.dense.epilogue.out_stride = is_last ? given_.out_stride : padded_width(spec_.hidden());
    if (!is_last) second.dense.epilogue.out_format = expert_row_format(spec_.activations());
  }

  static void write_codes(const QuantizeOperands& step, GemmOperands& product) {
    product.epilogue.out = step.out;
    product.epilogue.out_stride = step.out_stride;
    product.epilogue.out_format = step.output;
    product.out_scales = step.scales;
    product.out_scale_stride = step.scale_stride;
  }

  // Gives the product a row for each slot, with the columns in the order of that slot's expert.
  ReorderJob reorder(const GemmSpec& spec, const SortArgs& sort, int32_t slots_per_x_row, Size offset,
                     GroupedProduct& product) const {
    ReorderJob job = Reordering::job_shape(spec.k, rows_);
    Matrix& x = product.dense.x;
    job.out = at<uint16_t>(offset);
    job.x = static_cast<const uint16_t*>(std::exchange(x.data, job.out));
    job.x_stride = std::exchange(x.row_stride, job.out_stride);
    job.orders = product.dense.input_order;
    job.slots = slots_;
    job.row_of_slot = sort.row_of_slot;
    job.slots_per_x_row = slots_per_x_row;
    product.x_rows = {nullptr, 1, rows_};
    return job;
  }

  void wire_finalize(LayerArgs& args) const {
    args.finalize = {.rows = at<void>(offsets_.y),
                     .row_stride = padded_width(spec_.hidden()),
                     .row_of_slot = args.sort.row_of_slot,
                     .slots = slots_,
                     .weights = spec_.weight_on_input ? nullptr : weights_,
                     .out = static_cast<uint16_t*>(given_.out),
                     .out_stride = given_.out_stride,
                     .hidden = spec_.hidden(),
                     .tokens = tokens_,
                     .top_k = top_k_,
                     .format = spec_.activations(),
                     .flags = given_.flags};
  }

  const MoeSpec& spec_;
  const MoeOperands& given_;
  std::byte* workspace_;
  const LayerWorkspace& offsets_;
  const LayerPath& path_;
  int32_t tokens_;
  int32_t top_k_;
  int32_t rows_;
  ExpertIds slots_;
  const float* weights_;
};

}  // namespace

LayerWorkspace LayerWorkspace::reserve(const MoeSpec& spec, int64_t m, const LayerPath& path, Steps& steps) {
  const int64_t rows = m * spec.traffic().top_k;
  const Size word_per_row = Size(rows) * sizeof(int32_t);
  const Size h_values = Size(rows) * padded_width(spec.intermediate());
  LayerWorkspace offsets;
  if (spec.routes()) {
    offsets.ids = steps.reserve(word_per_row);
    offsets.weights = steps.reserve(word_per_row);
  }
  const auto map_bytes = [&](int tile_rows) {
    return Size(most_tiles(rows, spec.traffic().experts, tile_rows)) * sizeof(Band);
  };
  if (path.sorts()) {
    offsets.row_of_slot = steps.reserve(word_per_row);
    offsets.token_of_row = steps.reserve(word_per_row);
    offsets.bands = steps.reserve(map_bytes(path.first_tile_rows));
    if (path.has_two_maps()) offsets.second_bands = steps.reserve(map_bytes(path.second_tile_rows));
    offsets.work_counters = steps.reserve(kWorkCounters * sizeof(uint32_t));
  }
  if (path.has_quantizing_steps(spec)) {
    const int code_bytes = path.form == CodeForm::kWidened ? 2 : 1;
    offsets.x_codes = steps.reserve(Size(m) * padded_width(spec.hidden()) * code_bytes);
    offsets.x_scales = steps.reserve(scale_bytes(spec.first.dense, m));
    offsets.h_codes = steps.reserve(h_values * code_bytes);
    offsets.h_scales = steps.reserve(scale_bytes(spec.second.dense, rows));
  }
  if (spec.reorders()) {
    offsets.x_codes = steps.reserve(Size(rows) * Reordering::stride_for(spec.hidden()) * sizeof(uint16_t));
    offsets.h_codes = steps.reserve(Size(rows) * Reordering::stride_for(spec.intermediate()) * sizeof(uint16_t));
  }
  if (!path.first_writes_codes) offsets.h = steps.reserve(h_values * sizeof(uint16_t));
  if (path.finalizes()) offsets.y = steps.reserve(Size(rows) * padded_width(spec.hidden()) * spec.expert_value_bytes());
  return offsets;
}

LayerArgs lay_out_layer(const MoeSpec& spec, const Call& call, const LayerWorkspace& workspace, const LayerPath& path) {
  return LayerWiring(spec, call, workspace, path).wire();
}

QuantizeOperands quantized_input_shape(const GemmSpec& product, int64_t rows) {
  QuantizeOperands shape = {};
  shape.batch = 1;
  shape.m = rows;
  shape.k = product.k;
  shape.output = product.activations;
  return shape;
}

}  // namespace gs
