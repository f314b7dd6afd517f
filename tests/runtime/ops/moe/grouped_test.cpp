// The grouped product on hand-made operands: its maps, its counts and its epilogue.
#include "runtime/device/auxiliary.h"
#include "runtime/ops/moe/spec/traffic.h"
#include "runtime/ops/moe/steps/small_kernels.h"
#include "runtime/tactic/steps.h"
#include "tests/support/rig.h"

namespace gs::test {
namespace {

using Ints = std::vector<int32_t>;

// Three experts that multiply by 1, 2 and 3, and rows of x that add up to 1, 2, 3 and 4.
struct ScalingExperts {
  static constexpr int64_t kN = 8;
  static constexpr int64_t kK = 64;
  static constexpr int64_t kRows = 6;

  Rig& rig;
  api::GroupedOp op = rig.runner().prepare(api::Grouped{
      .product =
          {.n = kN, .k = kK, .batch = 3, .output = api::Format::fp32, .bias = api::Bias::element, .max_m = kRows},
      .gather = true});
  api::GroupedArgs args = {};

  explicit ScalingExperts(Rig& given) : rig(given) {
    const auto runs_of = [](int64_t length, const Floats& values) {
      Floats all;
      for (const float value : values) all.insert(all.end(), length, value);
      return all;
    };
    args.product = {.m = kRows,
                    .x = rig.put(as_bf16(runs_of(kK, {1.0F / kK, 2.0F / kK, 3.0F / kK, 4.0F / kK}))),
                    .weights = rig.put(as_bf16(runs_of(kN * kK, {1, 2, 3}))),
                    .bias = rig.put(runs_of(kN, {100, 200, 300, 400, 500, 600}))};
    args.x_rows = rig.put(Ints{3, 0, 1, 1, 2, 0});
    args.x_row_count = 4;
  }

  // The last column of each row, with 0 where nothing was written, and then the status word.
  Floats run() {
    args.product.out = rig.filled(kRows * kN * sizeof(float), 0);
    args.status = rig.put(std::vector<uint32_t>{0});
    op.run(args, rig.workspace(op));
    const Floats out = rig.get<float>(args.product.out, kRows * kN);
    Floats found;
    for (int64_t row = 1; row <= kRows; ++row) found.push_back(out[row * kN - 1]);
    found.push_back(static_cast<float>(rig.get<uint32_t>(args.status, 1)[0]));
    return found;
  }
};

struct SortedSlots {
  Ints row_of_slot;
  Ints token_of_row;
  Ints expert_of_tile;
  Ints limit_of_tile;
};

SortedSlots sorted(Rig& rig, const Ints& ids, int32_t top_k, ExpertIds slots, int32_t tile_rows) {
  const auto count = static_cast<int32_t>(ids.size());
  const auto tiles = static_cast<int32_t>(most_tiles(count, slots.experts, tile_rows));
  Device& device = rig.device();
  const SortLaunch shape = sort_launch(device.catalog().find("moe_sort"), count, slots.experts, device.description());
  Plan plan;
  if (!device.description().is_host()) plan.add(shape.launch);
  slots.ids = rig.put(ids);
  const SortArgs args = {slots,
                         count,
                         top_k,
                         shape.ranking_warps,
                         rig.put(ids),
                         rig.put(ids),
                         {rig.put(std::vector<Band>(tiles)), tiles, tile_rows},
                         rig.put(std::vector<uint32_t>(kWorkCounters)),
                         nullptr};
  const ApprovedPlan approved = approve_and_load(device, plan, "sorting");
  Steps::executing(approved, device, {}).launch_or_compute(device.description(), shape.launch, costs_nothing, [&] {
    return args;
  });

  SortedSlots found = {rig.get<int32_t>(args.row_of_slot, count), {}, {}, {}};
  int32_t tile = 0;
  for (const Band& band : rig.get<Band>(args.map.bands, tiles)) {
    if (band.expert < 0) break;
    found.expert_of_tile.push_back(band.expert);
    found.limit_of_tile.push_back(item_in(band, tile++, 1, tile_rows).row_limit);
  }
  found.token_of_row = rig.get<int32_t>(args.token_of_row, found.limit_of_tile.back());
  return found;
}

}  // namespace

GS_TEST_ON_EVERY_FAMILY(sorting, "slots are sorted by expert, in their own order and with no gaps", "[grouped]") {
  Rig rig(device);
  const Ints ids = {0, 2, 2, 3, 2, 0};
  const SortedSlots all = sorted(rig, ids, 2, {nullptr, 0, 4, 4}, 2);
  CHECK(all.row_of_slot == Ints{0, 2, 3, 5, 4, 1});
  CHECK(all.token_of_row == Ints{0, 2, 0, 1, 2, 1});
  CHECK(all.expert_of_tile == Ints{0, 2, 2, 3});
  CHECK(all.limit_of_tile == Ints{2, 4, 5, 6});

  const SortedSlots upper_half = sorted(rig, ids, 2, {nullptr, 2, 2, 4}, 2);
  CHECK(upper_half.row_of_slot == Ints{-1, 0, 1, 3, 2, -1});
  CHECK(upper_half.token_of_row == Ints{0, 1, 2, 1});
  CHECK(upper_half.expert_of_tile == Ints{0, 0, 1});
  CHECK(upper_half.limit_of_tile == Ints{2, 3, 4});

  Ints many(128, 0);
  many.insert(many.end(), 255, 1);
  many.insert(many.end(), 32, 2);
  const SortedSlots tiled = sorted(rig, many, 1, {nullptr, 0, 3, 3}, 128);
  CHECK(tiled.expert_of_tile == Ints{0, 1, 1, 2});
  CHECK(tiled.limit_of_tile == Ints{128, 256, 383, 415});

  const SortedSlots one_busy = sorted(rig, Ints(129, 2), 1, {nullptr, 0, 4, 4}, 128);
  CHECK(one_busy.expert_of_tile == Ints{2, 2});
  CHECK(one_busy.limit_of_tile == Ints{128, 129});
}

GS_TEST_ON_EVERY_FAMILY(row_maps, "rows follow their maps, and bad counts and rows are skipped and flagged",
                        "[grouped]") {
  Rig rig(device);
  ScalingExperts experts(rig);
  constexpr float kFlagged = GEMMSMITH_FLAG_BAD_INDEX;
  const Ints counts = {2, 0, 3};
  experts.args.host_counts = counts.data();
  CHECK(experts.run() == Floats{104, 201, 306, 406, 509, 0, 0});

  experts.args.host_counts = nullptr;
  experts.args.counts = rig.put(counts);
  experts.args.bias_rows = rig.put(Ints{5, 4, 0, 0, 1, -1});
  experts.args.bias_row_count = 6;
  CHECK(experts.run() == Floats{604, 501, 106, 106, 209, 0, 0});

  experts.args.counts = rig.put(Ints{0, 0, 0});
  CHECK(experts.run() == Floats(7, 0));

  experts.args.counts = rig.put(Ints{-5, 1, 2147483647});
  CHECK(experts.run() == Floats{608, 503, 106, 106, 209, 3, kFlagged});

  experts.args.counts = rig.put(counts);
  experts.args.x_rows = rig.put(Ints{3, 4, -1, 2147483647, 2, 0});
  CHECK(experts.run() == Floats{604, 500, 100, 100, 209, 0, kFlagged});
}

GS_TEST_ON_EVERY_FAMILY(gated_values, "SwiGLU clamps the gate from above only, and adds beta after the clamp",
                        "[grouped]") {
  Rig rig(device);
  // The sums are all 1, so each expert's scales are its up and its gate.
  const auto gated = [&](api::Gemm product, float up, float gate) {
    product.n = product.k = 16;
    product.max_m = 1;
    product.output = api::Format::fp32;
    product.nonlinearity = api::Nonlinearity::swiglu;
    const api::GroupedOp op = rig.runner().prepare(api::Grouped{product});
    const int32_t count = 1;
    const void* quarters = rig.put(as_bf16(Floats(256, 0.25)));
    void* out = rig.filled(8 * sizeof(float));
    op.run({.product = {.m = 1, .x = quarters, .weights = quarters, .out = out, .alpha = rig.put(Floats{up})},
            .host_counts = &count,
            .gate_scales = rig.put(Floats{gate})},
           rig.workspace(op));
    return rig.get<float>(out, 1)[0];
  };
  const api::Gemm gpt_oss = {
      .gate_order = api::GateOrder::interleaved, .gate_alpha = 1.702F, .gate_beta = 1, .limit = 7};
  CHECK(gated(gpt_oss, -9, 10) == Approx(-41.99972).epsilon(1e-6));
  CHECK(gated({.limit = 1}, 1, -2) == Approx(-0.2384058).epsilon(1e-5));
  CHECK(gated({}, 2, 1) == Approx(1.462117).epsilon(1e-6));
  CHECK(gated({.gate_order = api::GateOrder::last}, 2, 1) == Approx(1.462117).epsilon(1e-6));
}

TEST_CASE("a grouped call's faults are named", "[grouped]") {
  Rig rig("host");
  ScalingExperts experts(rig);
  CHECK_THROWS_WITH(experts.run(), contains("exactly one of \"counts\" and \"host_counts\""));
  Ints counts = {4, 0, 3};
  experts.args.host_counts = counts.data();
  CHECK_THROWS_WITH(experts.run(), contains("add up to 7 rows"));
  counts[0] = -1;
  CHECK_THROWS_WITH(experts.run(), contains("\"host_counts\"[0] is -1"));
  counts[0] = 1;
  api::GroupedArgs in_place = experts.args;
  in_place.product.out = const_cast<void*>(in_place.product.x);
  CHECK_THROWS_WITH(experts.op.run(in_place, rig.workspace(experts.op)), contains("\"out\" overlaps \"x\""));
  experts.args.bias_rows = counts.data();
  CHECK_THROWS_WITH(experts.run(), contains("\"bias_row_count\" is 0"));
  experts.args.x_rows = nullptr;
  CHECK_THROWS_WITH(experts.run(), contains("\"x_rows\" is null"));
  CHECK_NOTHROW(experts.op.run({}, {}));
  CHECK_THROWS_WITH(experts.op.packed_bytes(), contains("nothing to pack"));
  CHECK_THROWS_WITH(experts.op.packed_bytes(api::ExpertMatrix::w2), contains("for an MoE layer"));
}

}  // namespace gs::test
