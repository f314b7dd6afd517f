// The C entry points of gemmsmith/gemm.h.
#include "gemmsmith/gemm.h"
#include "runtime/api/boundary.h"
#include "runtime/ops/gemm/pack/packing.h"
#include "runtime/ops/gemm/problem.h"
#include "runtime/ops/gemm/spec/fields.h"
#include "runtime/ops/gemm/spec/memory.h"

namespace {

const gs::GemmSpec& gemm_spec_in(const gs::Prepared& prepared) {
  return gs::problem_as<gs::GemmProblem>(prepared, "gemm").spec();
}

}  // namespace

gemmsmith_status gemmsmith_gemm_supported(const gemmsmith_runner* runner, const gemmsmith_gemm_problem* problem) {
  return gs::guarded([&] {
    const auto given = gs::read_struct(problem, "problem");
    gs::check_supported(runner, gs::GemmProblem(gs::gemm_spec_of(gs::fields_of(given))), given.max_m);
  });
}

gemmsmith_status gemmsmith_gemm_prepare(gemmsmith_runner* runner, const gemmsmith_gemm_problem* problem,
                                        gemmsmith_op** op) {
  return gs::guarded([&] {
    const auto given = gs::read_struct(problem, "problem");
    gs::prepare_shared_op(runner, std::make_unique<gs::GemmProblem>(gs::gemm_spec_of(gs::fields_of(given))),
                          given.max_m, op);
  });
}

gemmsmith_status gemmsmith_gemm_run(const gemmsmith_op* op, const gemmsmith_gemm_args* args, void* workspace,
                                    size_t workspace_bytes, gemmsmith_stream stream) {
  return gs::guarded([&] {
    const gs::Prepared& prepared = gs::prepared_of(op);
    const gs::GemmSpec& spec = gemm_spec_in(prepared);
    const auto given = gs::read_struct(args, "args");
    prepared.check_m(given.m);
    if (given.m == 0) return;
    const gs::GemmOperands operands = gs::gemm_operands(spec, given);
    const gs::Workspace scratch = gs::workspace_of(workspace, workspace_bytes);
    gs::OverlapCheck check(scratch.data, scratch.bytes);
    gs::check_operands_apart(check, spec, operands,
                             {.x_parts = spec.batch,
                              .x_rows = given.m,
                              .bias_rows = given.m,
                              .out_width = spec.out_width(),
                              .out_scales = 1});
    prepared.run(given.m, &operands, scratch, stream);
  });
}

int gemmsmith_packed_layout_version(void) { return gs::kPackedLayoutVersion; }
int gemmsmith_lossless_layout_version(void) { return gs::kLosslessLayoutVersion; }

gemmsmith_status gemmsmith_packed_bytes(const gemmsmith_op* op, size_t* bytes) {
  return gs::guarded(
      [&] { gs::required(bytes, "bytes") = static_cast<size_t>(gs::packed_bytes(gemm_spec_in(gs::prepared_of(op)))); });
}

gemmsmith_status gemmsmith_pack(const gemmsmith_op* op, const gemmsmith_pack_args* args, void* packed,
                                gemmsmith_stream stream) {
  return gs::guarded([&] {
    const gs::Prepared& prepared = gs::prepared_of(op);
    gs::pack_weights(prepared.device(), prepared.device().description(), gemm_spec_in(prepared),
                     gs::read_struct(args, "args"), packed, stream);
  });
}

gemmsmith_status gemmsmith_unpack(const gemmsmith_op* op, const void* packed, const gemmsmith_unpack_args* args,
                                  gemmsmith_stream stream) {
  return gs::guarded([&] {
    const gs::Prepared& prepared = gs::prepared_of(op);
    gs::unpack_weights(prepared.device(), gemm_spec_in(prepared), packed, gs::read_struct(args, "args"), stream);
  });
}
