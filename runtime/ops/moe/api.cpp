// The C entry points of gemmsmith/grouped.h and gemmsmith/moe.h.
#include <cstring>

#include "gemmsmith/moe.h"
#include "runtime/api/boundary.h"
#include "runtime/ops/gemm/pack/packing.h"
#include "runtime/ops/moe/problems.h"
#include "runtime/ops/moe/spec/fields.h"
#include "runtime/ops/moe/spec/memory.h"

namespace {

struct GivenProblem {
  std::unique_ptr<gs::Problem> problem;
  int64_t max_m;
};

GivenProblem read_problem(const gemmsmith_grouped_problem* problem) {
  const auto given = gs::read_struct(problem, "problem");
  const auto product = gs::read_struct(given.product, "product");
  return {std::make_unique<gs::GroupedProblem>(gs::grouped_spec_of(gs::fields_of(given, product))), product.max_m};
}

GivenProblem read_problem(const gemmsmith_moe_problem* problem) {
  const auto given = gs::read_struct(problem, "problem");
  return {std::make_unique<gs::MoeProblem>(gs::moe_spec_of(gs::fields_of(given))), given.max_m};
}

template <class Struct>
gemmsmith_status experts_supported(const gemmsmith_runner* runner, const Struct* problem) {
  return gs::guarded([&] {
    const GivenProblem given = read_problem(problem);
    gs::check_supported(runner, *given.problem, given.max_m);
  });
}

template <class Struct>
gemmsmith_status experts_prepare(gemmsmith_runner* runner, const Struct* problem, gemmsmith_op** op) {
  return gs::guarded([&] {
    GivenProblem given = read_problem(problem);
    gs::prepare_shared_op(runner, std::move(given.problem), given.max_m, op);
  });
}

// By reference, since C lets an enumeration hold any integer.
const gs::GemmSpec& expert_matrix_in(const gs::Prepared& prepared, const gemmsmith_expert_matrix& matrix) {
  int index = 0;
  std::memcpy(&index, &matrix, sizeof index);
  const auto* layer = dynamic_cast<const gs::MoeProblem*>(&prepared.problem());
  if (layer != nullptr && index == GEMMSMITH_EXPERT_W2) return layer->spec().second.dense;
  if (index != GEMMSMITH_EXPERT_W1) {
    gs::bad_input("\"matrix\" is {}, but must be GEMMSMITH_EXPERT_W1 or, for an MoE layer, GEMMSMITH_EXPERT_W2", index);
  }
  return layer != nullptr ? layer->spec().first.dense
                          : gs::problem_as<gs::GroupedProblem>(prepared, "grouped or moe").spec().dense;
}

// Some of the experts in a packed buffer, as a batch of their own.
struct ExpertRange {
  gs::GemmSpec spec;
  int64_t skipped_bytes = 0;

  ExpertRange(const gs::GemmSpec& all, int64_t first, int64_t count) : spec(all) {
    if (first < 0 || first >= all.batch || count < 0 || count > all.batch - first) {
      gs::bad_input("\"first\" is {} and \"count\" is {}, but there are {} experts", first, count, all.batch);
    }
    skipped_bytes = gs::packed_bytes(all) / all.batch * first;
    spec.batch = count != 0 ? count : all.batch - first;
  }

  template <class Byte>
  Byte* start_in(Byte* packed) const {
    return packed != nullptr ? packed + skipped_bytes : nullptr;
  }
};

}  // namespace

gemmsmith_status gemmsmith_grouped_supported(const gemmsmith_runner* runner, const gemmsmith_grouped_problem* problem) {
  return experts_supported(runner, problem);
}

gemmsmith_status gemmsmith_moe_supported(const gemmsmith_runner* runner, const gemmsmith_moe_problem* problem) {
  return experts_supported(runner, problem);
}

gemmsmith_status gemmsmith_grouped_prepare(gemmsmith_runner* runner, const gemmsmith_grouped_problem* problem,
                                           gemmsmith_op** op) {
  return experts_prepare(runner, problem, op);
}

gemmsmith_status gemmsmith_moe_prepare(gemmsmith_runner* runner, const gemmsmith_moe_problem* problem,
                                       gemmsmith_op** op) {
  return experts_prepare(runner, problem, op);
}

gemmsmith_status gemmsmith_grouped_run(const gemmsmith_op* op, const gemmsmith_grouped_args* args, void* workspace,
                                       size_t workspace_bytes, gemmsmith_stream stream) {
  return gs::guarded([&] {
    const gs::Prepared& prepared = gs::prepared_of(op);
    const gs::GroupedSpec& spec = gs::problem_as<gs::GroupedProblem>(prepared, "grouped").spec();
    const auto given = gs::read_struct(args, "args");
    const auto product = gs::read_struct(given.product, "product");
    prepared.check_m(product.m);
    if (product.m == 0) return;
    const gs::GroupedOperands operands = gs::grouped_operands(spec, given, product);
    const gs::Workspace scratch = gs::workspace_of(workspace, workspace_bytes);
    gs::OverlapCheck check(scratch.data, scratch.bytes);
    gs::check_operands_apart(check, spec, operands);
    prepared.run(product.m, &operands, scratch, stream);
  });
}

gemmsmith_status gemmsmith_moe_run(const gemmsmith_op* op, const gemmsmith_moe_args* args, void* workspace,
                                   size_t workspace_bytes, gemmsmith_stream stream) {
  return gs::guarded([&] {
    const gs::Prepared& prepared = gs::prepared_of(op);
    const gs::MoeSpec& spec = gs::problem_as<gs::MoeProblem>(prepared, "moe").spec();
    const auto given = gs::read_struct(args, "args");
    prepared.check_m(given.m);
    if (given.m == 0) return;
    const gs::MoeOperands operands = gs::moe_operands(spec, given);
    const gs::Workspace scratch = gs::workspace_of(workspace, workspace_bytes);
    gs::OverlapCheck check(scratch.data, scratch.bytes);
    gs::check_operands_apart(check, spec, given.m, operands);
    prepared.run(given.m, &operands, scratch, stream);
  });
}

gemmsmith_status gemmsmith_experts_packed_bytes(const gemmsmith_op* op, gemmsmith_expert_matrix matrix, size_t* bytes) {
  return gs::guarded([&] {
    gs::required(bytes, "bytes") = static_cast<size_t>(gs::packed_bytes(expert_matrix_in(gs::prepared_of(op), matrix)));
  });
}

gemmsmith_status gemmsmith_experts_pack(const gemmsmith_op* op, gemmsmith_expert_matrix matrix, int64_t first,
                                        int64_t count, const gemmsmith_pack_args* args, void* packed,
                                        gemmsmith_stream stream) {
  return gs::guarded([&] {
    const gs::Prepared& prepared = gs::prepared_of(op);
    const ExpertRange range(expert_matrix_in(prepared, matrix), first, count);
    gs::pack_weights(prepared.device(), prepared.device().description(), range.spec, gs::read_struct(args, "args"),
                     range.start_in(static_cast<std::byte*>(packed)), stream);
  });
}

gemmsmith_status gemmsmith_experts_unpack(const gemmsmith_op* op, gemmsmith_expert_matrix matrix, int64_t first,
                                          int64_t count, const void* packed, const gemmsmith_unpack_args* args,
                                          gemmsmith_stream stream) {
  return gs::guarded([&] {
    const gs::Prepared& prepared = gs::prepared_of(op);
    const ExpertRange range(expert_matrix_in(prepared, matrix), first, count);
    gs::unpack_weights(prepared.device(), range.spec, range.start_in(static_cast<const std::byte*>(packed)),
                       gs::read_struct(args, "args"), stream);
  });
}
