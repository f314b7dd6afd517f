#include "runtime/base/error.h"
#include "runtime/ops/common/argument_checks.h"
#include "runtime/ops/gemm/spec/operands.h"
#include "runtime/ops/moe/spec/operands.h"

namespace gs {
namespace {

RowMap resolved_row_map(const char* name, const int32_t* rows, const char* count_name, int64_t count, int64_t m) {
  check_optional_pointer(name, rows, sizeof(int32_t));
  check_unused(count_name, rows == nullptr && count != 0, "there is no map of rows for it to bound");
  if (rows != nullptr && (count < 1 || count > kMostGroupedRows)) {
    bad_input("\"{}\" is {}, but with \"{}\" it must be from 1 to {}", count_name, count, name, kMostGroupedRows);
  }
  return {rows, 1, static_cast<int32_t>(rows != nullptr ? count : m)};
}

void check_counts(const gemmsmith_grouped_args& args, int64_t experts, int64_t m) {
  if ((args.counts == nullptr) == (args.host_counts == nullptr)) {
    bad_input("exactly one of \"counts\" and \"host_counts\" must be set");
  }
  check_optional_pointer("counts", args.counts, sizeof(int32_t));
  check_optional_pointer("host_counts", args.host_counts, sizeof(int32_t));
  int64_t rows = 0;
  for (int64_t expert = 0; args.host_counts != nullptr && expert < experts; ++expert) {
    const int32_t count = args.host_counts[expert];
    if (count < 0) bad_input("\"host_counts\"[{}] is {}, but must not be negative", expert, count);
    rows += count;
  }
  if (rows > m) bad_input("\"host_counts\" add up to {} rows, but \"m\" is only {}", rows, m);
}

void check_grouped_options(const GroupedSpec& spec, const gemmsmith_grouped_args& args,
                           const gemmsmith_gemm_args& product) {
  if (spec.gather) check_pointer("x_rows", args.x_rows, sizeof(int32_t));
  check_unused("x_rows", args.x_rows != nullptr && !spec.gather, "the problem was prepared without \"gather\"");
  check_unused("bias_rows", args.bias_rows != nullptr && !varies_by_token(spec.dense.bias),
               "the bias is not per token or element");
  check_unused("gate_scales", args.gate_scales != nullptr && !is_gated(spec.dense.nonlinearity),
               "the nonlinearity has no gate");
  constexpr const char* kIsShared = "the experts share one x and one out";
  check_unused("x_batch_stride", product.x_batch_stride != 0, kIsShared);
  check_unused("out_batch_stride", product.out_batch_stride != 0, kIsShared);
  check_optional_pointer("gate_scales", args.gate_scales, sizeof(float));
  check_optional_pointer("status", args.status, sizeof(uint32_t));
  if (product.bias != nullptr && product.bias == product.out) {
    bad_input("\"bias\" is \"out\", which a grouped product does not allow");
  }
}

}  // namespace

GroupedOperands grouped_operands(const GroupedSpec& spec, const gemmsmith_grouped_args& args,
                                 const gemmsmith_gemm_args& product) {
  const int64_t m = product.m;
  check_grouped_options(spec, args, product);
  check_counts(args, spec.dense.batch, m);
  const RowMap x_rows = resolved_row_map("x_rows", args.x_rows, "x_row_count", args.x_row_count, m);
  const RowMap bias_rows = resolved_row_map("bias_rows", args.bias_rows, "bias_row_count", args.bias_row_count, m);

  // As a dense batch over the rows of x, then with the steps between experts corrected.
  gemmsmith_gemm_args as_dense = product;
  as_dense.m = x_rows.count;
  as_dense.out_stride = 0;
  GemmOperands dense = gemm_operands(spec.dense, as_dense);
  Epilogue& epilogue = dense.epilogue;
  dense.m = m;
  dense.x.batch_stride = epilogue.out_batch_stride = 0;
  epilogue.out_stride = resolve_strides({"out_stride",
                                         "out_batch_stride",
                                         {product.out_stride, 0},
                                         1,
                                         m,
                                         spec.out_channels(),
                                         bits_of(spec.dense.output)})
                            .row;
  epilogue.alpha.batch_stride = 1;
  if (traits_of(spec.dense.weights).scaling == Scaling::kTensor) epilogue.channel_scales.batch_stride = 1;
  if (varies_by_token(spec.dense.bias)) epilogue.bias_batch_stride = 0;
  return {.product = {dense, x_rows, bias_rows, args.gate_scales, nullptr, spec.out_channels()},
          .counts = args.counts,
          .host_counts = args.host_counts,
          .flags = args.status};
}

}  // namespace gs
