// The C entry points of gemmsmith/quantize.h.
#include "runtime/api/boundary.h"
#include "runtime/ops/quantize/problem.h"

gemmsmith_status gemmsmith_quantize_supported(const gemmsmith_runner* runner,
                                              const gemmsmith_quantize_problem* problem) {
  return gs::guarded([&] {
    const auto given = gs::read_struct(problem, "problem");
    gs::check_supported(runner, gs::QuantizeProblem(gs::fields_of(given)), given.max_m);
  });
}

gemmsmith_status gemmsmith_quantize_prepare(gemmsmith_runner* runner, const gemmsmith_quantize_problem* problem,
                                            gemmsmith_op** op) {
  return gs::guarded([&] {
    const auto given = gs::read_struct(problem, "problem");
    gs::prepare_shared_op(runner, std::make_unique<gs::QuantizeProblem>(gs::fields_of(given)), given.max_m, op);
  });
}

gemmsmith_status gemmsmith_quantize_run(const gemmsmith_op* op, const gemmsmith_quantize_args* args, void* workspace,
                                        size_t workspace_bytes, gemmsmith_stream stream) {
  return gs::guarded([&] {
    const gs::Prepared& prepared = gs::prepared_of(op);
    const gs::QuantizeSpec& spec = gs::problem_as<gs::QuantizeProblem>(prepared, "quantize").spec();
    const auto given = gs::read_struct(args, "args");
    prepared.check_m(given.m);
    if (given.m == 0) return;
    const gs::QuantizeOperands operands = gs::quantize_operands(spec, given);
    const gs::Workspace scratch = gs::workspace_of(workspace, workspace_bytes);
    gs::OverlapCheck check(scratch.data, scratch.bytes);
    gs::check_operands_apart(check, spec, operands);
    prepared.run(given.m, &operands, scratch, stream);
  });
}
