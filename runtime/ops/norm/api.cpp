// The C entry points of gemmsmith/norm.h.
#include "runtime/api/boundary.h"
#include "runtime/ops/norm/problem.h"

gemmsmith_status gemmsmith_norm_supported(const gemmsmith_runner* runner, const gemmsmith_norm_problem* problem) {
  return gs::guarded([&] {
    const auto given = gs::read_struct(problem, "problem");
    gs::check_supported(runner, gs::NormProblem(gs::fields_of(given)), given.max_m);
  });
}

gemmsmith_status gemmsmith_norm_prepare(gemmsmith_runner* runner, const gemmsmith_norm_problem* problem,
                                        gemmsmith_op** op) {
  return gs::guarded([&] {
    const auto given = gs::read_struct(problem, "problem");
    gs::prepare_shared_op(runner, std::make_unique<gs::NormProblem>(gs::fields_of(given)), given.max_m, op);
  });
}

gemmsmith_status gemmsmith_norm_run(const gemmsmith_op* op, const gemmsmith_norm_args* args, void* workspace,
                                    size_t workspace_bytes, gemmsmith_stream stream) {
  return gs::guarded([&] {
    const gs::Prepared& prepared = gs::prepared_of(op);
    const gs::NormSpec& spec = gs::problem_as<gs::NormProblem>(prepared, "norm").spec();
    const auto given = gs::read_struct(args, "args");
    prepared.check_m(given.m);
    if (given.m == 0) return;
    const gs::NormArgs operands = gs::norm_operands(spec, given);
    const gs::Workspace scratch = gs::workspace_of(workspace, workspace_bytes);
    gs::OverlapCheck check(scratch.data, scratch.bytes);
    gs::check_operands_apart(check, operands);
    prepared.run(given.m, &operands, scratch, stream);
  });
}
