// The steps around a tile kernel, without a GPU: their jobs run on the host, around a product that takes only what a
// tile kernel would.
#include <cstring>
#include <random>

#include "kernels/epilogue/epilogue_job.h"
#include "kernels/formats/matrix_reader.h"
#include "kernels/gemm/unaligned/args.h"
#include "kernels/staging/repack_job.h"
#include "runtime/device/open.h"
#include "runtime/ops/gemm/problem.h"
#include "runtime/ops/gemm/spec/fields.h"
#include "runtime/ops/gemm/spec/operands.h"
#include "runtime/ops/gemm/staging/extents.h"
#include "runtime/ops/gemm/staging/row_copies.h"
#include "runtime/ops/gemm/wrappers/any_shape.h"
#include "tests/support/serving.h"

namespace gs::test {
namespace {

void multiply_channels(const GemmOperands& operands, int64_t first_channel, int64_t end_channel) {
  const PackedLayout packed = packed_layout_of(operands);
  for (int64_t line = 0; line < operands.batch * operands.m; ++line) {
    const int64_t part = line / operands.m;
    const int64_t token = line % operands.m;
    const auto sum_of = [&](int64_t row) {
      float sum = 0;
      for (int64_t k = 0; k < operands.k; ++k) {
        sum += activation_value(operands.x, part, token, k) * weight_value(operands.weights, packed, part, row, k);
      }
      return sum;
    };
    for (int64_t channel = first_channel; channel < end_channel; ++channel) {
      finish_output(operands.epilogue, packed.rows, part, token, channel, sum_of(packed.rows.row_of(channel, 0)),
                    packed.rows.gated ? sum_of(packed.rows.row_of(channel, 1)) : 0);
    }
  }
}

// The channels that the unaligned kernel is given of a gated product.
void multiply_tail(const UnalignedArgs& args) {
  const int64_t first = int64_t{args.tiles.at(0).column} * 8 * args.row_tiles;
  const int64_t end = int64_t{args.tiles.at(args.tiles.count - 1).column + 1} * 8 * args.row_tiles;
  multiply_channels(args.tiles.product.dense, first, std::min(end, args.tiles.product.out_channels));
}

// A described H100 whose launches are the host's loops.
class JobRunner final : public Device {
 public:
  const DeviceDescription& description() const override { return description_; }
  const Catalog& catalog() const override { return catalog_; }
  Target target() const { return {description_, catalog_}; }

  Memory allocate(int64_t /*bytes*/) override { return {}; }
  int64_t free_bytes() override { return 0; }
  void fill(void* /*to*/, uint8_t /*byte*/, int64_t /*bytes*/, Stream /*stream*/) override {}
  void copy(void* /*to*/, const void* /*from*/, int64_t /*bytes*/, Stream /*stream*/) override {}
  void upload(void* /*to*/, const void* /*from*/, int64_t /*bytes*/, Stream /*stream*/) override {}
  void download(void* /*to*/, const void* /*from*/, int64_t /*bytes*/, Stream /*stream*/) override {}
  void synchronize(Stream /*stream*/) override {}
  void load(const Kernel& /*kernel*/) override {}

 private:
  template <class Job>
  static void run_job(const void* args) {
    const Job& job = *static_cast<const Job*>(args);
    for (int64_t index = 0; index < job.count(); ++index) job(index);
  }

  void launch_bytes(const ApprovedLaunch& approved, const void* args, size_t /*bytes*/, Queue /*queue*/) override {
    const std::string& family = approved.kernel().family;
    if (family == "realign") return run_job<RealignJob>(args);
    if (family == "repack") return run_job<RepackJob>(args);
    if (family == "unaligned") return multiply_tail(*static_cast<const UnalignedArgs*>(args));
    REQUIRE(family == "epilogue");
    run_job<EpilogueJob>(args);
  }
  void run_parallel(int64_t /*count*/, const void* /*body*/, void (* /*call*/)(const void*, int64_t)) override {}

  DeviceDescription description_ = described_device("h100");
  Catalog catalog_ = {description_, {}};
};

class FussyProduct final : public Tactic {
 public:
  explicit FussyProduct(const GemmSpec& spec) : Tactic({.name = "fussy"}), spec_(spec) {}

  Verdict list_steps(const Call& call, Steps& steps) const override {
    const auto* operands = call.operands_as<GemmOperands>();
    if (is_awkward(spec_)) return Verdict::refuse("the shape is awkward");
    if (operands != nullptr &&
        !(is_vector_aligned(operands->x, spec_.batch) && is_vector_aligned(operands->weights, spec_.batch))) {
      return Verdict::refuse("an operand is misaligned");
    }
    steps.compute(costs_nothing, [&](Device& /*device*/) { multiply(*operands, call); });
    return Verdict::accept();
  }

 private:
  void multiply(const GemmOperands& operands, const Call& call) const {
    CHECK((operands.n == spec_.n && operands.k == spec_.k));
    const auto* weights = static_cast<const std::byte*>(operands.weights.data);
    if (weights >= call.workspace && weights < call.workspace + call.workspace_bytes) CHECK(!spec_.constant_weights);
    const int64_t channels = spec_.out_width();
    multiply_channels(operands, 0, spec_.leaves_gate_tail ? channels - channels % kLeastGateGroup : channels);
  }

  GemmSpec spec_;
};

Tactics fussy_tactics(const GemmSpec& spec, const Target& /*target*/) {
  Tactics tactics;
  tactics.push_back(std::make_unique<FussyProduct>(spec));
  return tactics;
}

// Moves a plain matrix `offset` bytes into new memory, which ends where the matrix does.
std::vector<uint8_t> move_off_alignment(Matrix& matrix, int64_t parts, int64_t rows, int64_t k, int offset) {
  const auto* begin = static_cast<const uint8_t*>(matrix.data);
  std::vector<uint8_t> moved(offset + (end_of(matrix, parts, rows, k) - begin), 0xFF);
  std::memcpy(moved.data() + offset, begin, moved.size() - offset);
  matrix.data = moved.data() + offset;
  return moved;
}

// The names of the tactics that take the call, each of which must be right.
std::string right_tactics(JobRunner& runner, Device& host, const std::string& text, int64_t m, int offset) {
  const GemmProblem problem(gemm_spec_of(fields_of(text)));
  const GemmSpec& spec = problem.spec();
  const auto fixture = problem.fixture(host, {.kind = FixtureKind::kExact, .m = m});
  GemmOperands operands = *static_cast<const GemmOperands*>(fixture->operands(0));
  const auto x = move_off_alignment(operands.x, spec.batch, m, spec.k, offset);
  std::vector<uint8_t> weights;
  if (spec.layout == Layout::kPlain) weights = move_off_alignment(operands.weights, spec.batch, spec.n, spec.k, offset);

  std::string names;
  for (const auto& tactic : with_any_shape(fussy_tactics, spec, runner.target())) {
    INFO(text << " with " << tactic->name() << ", " << offset << " bytes off");
    ApprovedPlan approved;
    Call call = {.m = m, .operands = &operands, .workspace_bytes = 1 << 24};
    if (!admit(*tactic, call, runner.description(), approved)) continue;
    call.workspace_bytes = approved.workspace_bytes();
    const Memory workspace = host.allocate(call.workspace_bytes + 1);
    host.fill(call.workspace = workspace.get(), 0xFF, call.workspace_bytes, nullptr);
    fixture->poison(nullptr);
    tactic->execute(call, approved, runner);
    CHECK_THAT(fixture->find_mismatch(nullptr).value_or(""), is_nothing());
    names += (names.empty() ? "" : " ") + tactic->name();
  }
  return names;
}

}  // namespace

TEST_CASE("an awkward product is right through each way of staging it", "[staging]") {
  JobRunner runner;
  const auto host = open_device({.name = "host"});
  const auto expect = [&](const std::string& text, const std::string& names) {
    for (const int offset : {0, 6}) CHECK(right_tactics(runner, *host, text, 3, offset) == names);
  };
  const std::string padded = "fussy_padded";
  expect("n=8 k=37 batch=2 constant_weights=true", padded);
  expect("n=8 k=1 weights=fp16 bias=element", padded);
  expect("n=131 k=131 weights=fp8_block output=fp32", padded);
  expect("n=43 k=37 batch=2 bias=element", padded);

  const std::string with_tail = "fussy_padded_tail";
  expect("n=38 k=35 nonlinearity=swiglu bias=channel batch=2", with_tail);
  expect("n=134 k=133 nonlinearity=swiglu gate_order=interleaved weights=fp8_block", with_tail);
  expect("n=22 k=35 nonlinearity=geglu gate_order=last weights=fp8_row output=fp8 bias=token", "fussy_padded_tail");
  expect("n=160 k=130 nonlinearity=swiglu weights=fp8_block bias=element batch=2", "fussy_padded_epilogue");
  expect("n=6 k=35 nonlinearity=swiglu weights=fp8_row batch_invariant=true", "fussy_padded_epilogue");

  for (const std::string activations : {" activations=bf16", " activations=fp16"}) {
    const auto expect_repacked = [&](std::string text) {
      expect(text.append(" layout=plain output=fp32").append(activations), "fussy_repacked");
    };
    expect_repacked("n=70 k=336 weights=nvfp4 batch=2 constant_weights=true");
    expect_repacked("n=38 k=80 weights=nvfp4 weight_scale_layout=128x4 nonlinearity=swiglu");
    expect_repacked("n=9 k=296 weights=int4 zero_points=true");
    expect_repacked("n=9 k=104 weights=int4 group_size=32");
    expect_repacked("n=9 k=200 weights=int4 group_size=-1");
  }
  expect("layout=plain n=19 k=96 weights=mxfp4 weight_scale_layout=8x4 batch=2 output=fp32", "fussy_repacked");
  expect("layout=plain n=22 k=96 weights=mxfp4 nonlinearity=swiglu output=fp32", "fussy_repacked_tail");
  expect("layout=plain n=19 k=96 weights=mxfp4 activations=fp16", "");
}

TEST_CASE("an ordinary product keeps its name, and copies what a call has misaligned", "[staging]") {
  JobRunner runner;
  const auto host = open_device({.name = "host"});
  CHECK(right_tactics(runner, *host, "n=8 k=64 weights=nvfp4 batch=2", 3, 2) == "fussy");
  CHECK(right_tactics(runner, *host, "n=8 k=32 weights=fp8 constant_weights=true", 70, 5) == "fussy");
  CHECK(right_tactics(runner, *host, "n=8 k=32 batch_invariant=true", 1, 14) == "fussy");
  // The unaligned kernel is for this one.
  CHECK(right_tactics(runner, *host, "n=8 k=32", 1, 14).empty());
}

TEST_CASE("rows are copied from any alignment, and nothing else is written", "[staging]") {
  JobRunner runner;
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int64_t>(random() % limit); };
  for (int trial = 0; trial < 300; ++trial) {
    CAPTURE(trial);
    CopyShape shape = {.parts = 1 + below(3), .rows = 1 + below(5), .row_bytes = 1 + below(trial % 3 == 0 ? 900 : 40)};
    shape.padded_row_bytes = round_up(shape.row_bytes + below(40), kVectorBytes).value();
    const int64_t from_offset = below(16);
    const int64_t from_stride = shape.row_bytes + below(4);
    const int64_t to_stride = shape.padded_row_bytes + kVectorBytes * below(2);
    std::vector<uint8_t> from(from_offset + (shape.parts * shape.rows - 1) * from_stride + shape.row_bytes);
    for (uint8_t& byte : from) byte = static_cast<uint8_t>(1 + below(250));
    std::vector<uint8_t> to(shape.parts * shape.rows * to_stride + kVectorBytes, 0xFF);

    std::vector<uint8_t> wanted = to;
    for (int64_t line = 0; line < shape.parts * shape.rows; ++line) {
      const int64_t start = from_offset + line * from_stride;
      for (int64_t at = 0; at < shape.padded_row_bytes; ++at) {
        wanted[line * to_stride + at] = at < shape.row_bytes ? from[start + at] : 0;
      }
    }

    RowCopies copies;
    copies.add({from.data() + from_offset, from_stride, shape.rows * from_stride},
               {to.data(), to_stride, shape.rows * to_stride}, shape);
    const Kernel* kernel = runner.catalog().find("realign");
    Plan plan;
    Steps planning = Steps::planning(plan, 0);
    ApprovedPlan approved;
    REQUIRE(copies.list_step(kernel, runner.description(), planning));
    REQUIRE(gate(plan, runner.description(), 0, approved));
    Steps executing = Steps::executing(approved, runner, {});
    REQUIRE(copies.list_step(kernel, runner.description(), executing));
    REQUIRE(to == wanted);
  }
}

TEST_CASE("plain 4-bit pairs are exact for every code and scale", "[staging]") {
  int wrong = 0;
  const auto compare = [&](float got, float wanted) {
    wrong += got == wanted || (std::isnan(got) && std::isnan(wanted)) ? 0 : 1;
  };
  for (uint32_t scale = 0; scale < 256; ++scale) {
    for (uint32_t code = 0; code < 16; ++code) {
      const int pair = static_cast<int>(scale % 4);
      const int half = static_cast<int>(scale / 4 % 2);
      const int shift = 8 * pair + 4 * half;
      const uint32_t word = (0x9D7B3F5E & ~(15U << shift)) | code << shift;
      const auto byte = static_cast<uint8_t>(scale);
      compare(pair_half(Format::kBf16, mxfp4_pair(word, pair, mxfp4_scale_pair(scale)), half),
              e2m1_to_float(code) * e8m0_to_float(byte));
      for (const Format type : {Format::kBf16, Format::kFp16}) {
        const uint32_t values = nvfp4_pair(type, word, pair, nvfp4_scale_pair(type, e4m3_to_float(byte)));
        compare(pair_half(type, values, half) * kNvfp4PairFactor, e2m1_to_float(code) * e4m3_to_float(byte));
        const uint32_t zero = scale % 17;
        compare(pair_half(type, int4_pair(type, word, pair, int4_zero_pair(type, zero), make_pair(type, 2, 2)), half),
                2 * (static_cast<float>(code) - static_cast<float>(zero)));
      }
    }
  }
  CHECK(wrong == 0);
}

}  // namespace gs::test
