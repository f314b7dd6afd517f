// Calls of prepared problems whose pointers turn out misaligned.
#include "runtime/ops/gemm/staging/extents.h"
#include "runtime/ops/moe/spec/operands.h"
#include "tests/support/serving.h"

namespace gs::test {
namespace {

constexpr int64_t kMisalignedTokens = 75;

// One call, whose arrays can be moved off their alignment.
template <class Operands>
class MisalignedCall {
 public:
  explicit MisalignedCall(const std::string& text)
      : runner_(runner_on("cuda:0", {.backend = Backend::kRegistry, .log_level = "error"})),
        prepared_(runner_, make_problem(fields_of(text)), kMisalignedTokens),
        fixture_(prepared_.problem().fixture(runner_->device(), {.m = kMisalignedTokens})),
        operands_(*static_cast<const Operands*>(fixture_->operands(0))) {}

  Operands& operands() { return operands_; }
  const Prepared& prepared() const { return prepared_; }
  uint64_t fallbacks() const { return runner_->counters().fallbacks; }

  void move(const void*& data, int64_t bytes, int offset) {
    std::byte* moved = memory_.emplace_back(runner_->device().allocate(offset + bytes)).get() + offset;
    runner_->device().copy(moved, data, bytes, nullptr);
    data = moved;
  }

  void move(Matrix& matrix, int64_t parts, int64_t rows, int64_t k, int offset) {
    move(matrix.data, end_of(matrix, parts, rows, k) - static_cast<const uint8_t*>(matrix.data), offset);
  }

  // The digest of a result that must be right.
  uint64_t run(int64_t workspace_bytes) {
    const Memory workspace = runner_->device().allocate(workspace_bytes + 1);
    runner_->device().fill(workspace.get(), 0xFF, workspace_bytes, nullptr);
    fixture_->poison(nullptr);
    prepared_.run(kMisalignedTokens, &operands_, {workspace.get(), workspace_bytes}, nullptr);
    CHECK_THAT(fixture_->find_mismatch(nullptr).value_or(""), is_nothing());
    return fixture_->output_digest();
  }
  uint64_t run() { return run(prepared_.workspace_bytes()); }

 private:
  std::shared_ptr<Runner> runner_;
  Prepared prepared_;
  std::unique_ptr<Fixture> fixture_;
  Operands operands_;
  std::vector<Memory> memory_;
};

}  // namespace

TEST_CASE("a misaligned x gives the bits of an aligned one, and without workspace a counted fallback",
          "[staging][gpu]") {
  GS_REQUIRE_GPU();
  for (const std::string formats : {"weights=bf16", "weights=fp16 batch=2", "weights=fp8_block", "weights=nvfp4",
                                    "weights=mxfp4 activations=fp16", "weights=int4 zero_points=true"}) {
    INFO(formats);
    MisalignedCall<GemmOperands> call("n=200 k=1056 " + formats);
    GemmOperands& operands = call.operands();
    const uint64_t aligned = call.run();
    call.move(operands.x, operands.batch, operands.m, operands.k, is_fp8(operands.x.format) ? 7 : 2);
    CHECK(call.run() == aligned);
    CHECK(call.fallbacks() == 0);
    call.run(0);
    CHECK(call.fallbacks() == 1);
  }
}

TEST_CASE("misaligned weights are copied where the workspace has room, and otherwise read in place", "[staging][gpu]") {
  GS_REQUIRE_GPU();
  for (const std::string formats : {"weights=bf16 constant_weights=true", "weights=fp8_row batch_invariant=true"}) {
    INFO(formats);
    MisalignedCall<GemmOperands> call("n=200 k=1056 " + formats);
    GemmOperands& operands = call.operands();
    const uint64_t aligned = call.run();
    call.move(operands.weights, 1, operands.n, operands.k, is_fp8(operands.weights.format) ? 13 : 6);
    CHECK(call.run(call.prepared().workspace_bytes() + (1 << 20)) == aligned);
    if (is_fp8(operands.weights.format)) {
      CHECK_THROWS_WITH(call.run(0), contains("workspace"));
    } else {
      call.run(0);
      CHECK(call.fallbacks() == 1);
    }
  }
}

TEST_CASE("experts take a misaligned x and misaligned weights", "[staging][gpu]") {
  GS_REQUIRE_GPU();
  for (const std::string formats : {"weights=bf16", "weights=int4", "weights=fp8_block"}) {
    INFO(formats);
    MisalignedCall<MoeOperands> layer("op=moe experts=5 top_k=2 hidden=256 intermediate=128 " + formats);
    const uint64_t aligned = layer.run();
    layer.move(layer.operands().x, 2 * kMisalignedTokens * layer.operands().x_stride, 2);
    CHECK(layer.run() == aligned);
    CHECK(layer.fallbacks() == 0);
    GemmOperands& second = layer.operands().second.dense;
    if (second.weights.layout == Layout::kPacked) continue;
    layer.move(second.weights, second.batch, second.n, second.k, 10);
    layer.run();
    CHECK(layer.fallbacks() == 1);

    MisalignedCall<GroupedOperands> grouped("op=grouped experts=3 n=72 k=256 gather=true " + formats);
    const uint64_t in_place = grouped.run();
    GroupedProduct& product = grouped.operands().product;
    grouped.move(product.dense.x, 1, product.x_rows.count, product.dense.k, 4);
    CHECK(grouped.run() == in_place);
  }
}

}  // namespace gs::test
