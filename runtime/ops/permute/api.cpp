// The C entry points of gemmsmith/permute.h.
#include <span>

#include "gemmsmith/permute.h"
#include "runtime/api/boundary.h"
#include "runtime/ops/common/words.h"
#include "runtime/ops/permute/args.h"

namespace gs {
namespace {

template <class Item>
std::span<const Item> given_list(const char* name, const Item* items, size_t count, int row_size = 1) {
  if (items == nullptr && count != 0) bad_input("\"{}\" is null, but its count is {}", name, count);
  if ((Size(static_cast<int64_t>(count)) * row_size * sizeof(Item)).overflowed()) {
    bad_input("the count of \"{}\" is {}, which no memory holds", name, count);
  }
  return {items, count * row_size};
}

Routes routes_of(const gemmsmith_permute_pooled_problem& given) {
  return pooled_routes(given_list("offsets", given.offsets, given.offset_count),
                       given_list("permute", given.permute, given.permute_count));
}

Routes routes_of(const gemmsmith_permute_multi_problem& given) {
  return multi_routes(given_list("input_widths", given.input_widths, given.input_count),
                      given_list("output_widths", given.output_widths, given.output_count),
                      given_list("segments", given.segments, given.segment_count, kSegmentRowSize));
}

template <class Given>
std::unique_ptr<Problem> permute_problem_of(const Given& given) {
  Routes routes = routes_of(given);
  Fields fields = sizes_of(routes);
  set_word_if_given<Format>(fields, "format", given.format);
  fields.set("backward", given.backward != 0);
  return std::make_unique<PermuteProblem>(permute_spec_of(fields), std::move(routes));
}

template <class Given>
gemmsmith_status permute_supported(const gemmsmith_runner* runner, const Given* problem) {
  return guarded([&] {
    const Given given = read_struct(problem, "problem");
    check_supported(runner, *permute_problem_of(given), given.max_m);
  });
}

template <class Given>
gemmsmith_status prepare_permute(gemmsmith_runner* runner, const Given* problem, gemmsmith_op** op) {
  return guarded([&] {
    const Given given = read_struct(problem, "problem");
    prepare_op(runner, permute_problem_of(given), given.max_m, op);
  });
}

}  // namespace
}  // namespace gs

gemmsmith_status gemmsmith_permute_pooled_supported(const gemmsmith_runner* runner,
                                                    const gemmsmith_permute_pooled_problem* problem) {
  return gs::permute_supported(runner, problem);
}

gemmsmith_status gemmsmith_permute_pooled_prepare(gemmsmith_runner* runner,
                                                  const gemmsmith_permute_pooled_problem* problem, gemmsmith_op** op) {
  return gs::prepare_permute(runner, problem, op);
}

gemmsmith_status gemmsmith_permute_multi_supported(const gemmsmith_runner* runner,
                                                   const gemmsmith_permute_multi_problem* problem) {
  return gs::permute_supported(runner, problem);
}

gemmsmith_status gemmsmith_permute_multi_prepare(gemmsmith_runner* runner,
                                                 const gemmsmith_permute_multi_problem* problem, gemmsmith_op** op) {
  return gs::prepare_permute(runner, problem, op);
}

gemmsmith_status gemmsmith_permute_run(const gemmsmith_op* op, const gemmsmith_permute_args* args, void* workspace,
                                       size_t workspace_bytes, gemmsmith_stream stream) {
  return gs::guarded([&] {
    const gs::Prepared& prepared = gs::prepared_of(op);
    const auto& problem = gs::problem_as<gs::PermuteProblem>(prepared, "permute");
    const auto given = gs::read_struct(args, "args");
    prepared.check_m(given.m);
    if (given.m == 0) return;
    const gs::PermuteOperands operands = gs::permute_operands(problem, given);
    prepared.run(given.m, &operands, gs::workspace_of(workspace, workspace_bytes), stream);
  });
}
