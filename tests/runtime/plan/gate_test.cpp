#include "runtime/plan/gate.h"

#include <random>

#include "runtime/tactic/m_range.h"
#include "runtime/tactic/steps.h"
#include "tests/support/test.h"

namespace gs::test {
namespace {

__extension__ using Wide = __int128;

Kernel any_kernel(int64_t static_shared_bytes = 0) {
  Kernel kernel;
  kernel.threads = 1024;
  kernel.static_shared_bytes = static_shared_bytes;
  return kernel;
}

DeviceDescription h100_with(std::initializer_list<const char*> limits) {
  DeviceDescription device = described_device("h100");
  for (const char* limit : limits) lower_limit(device.limits, limit);
  return device;
}

// The reason, or nothing if the launch passes.
std::string refusal(Launch launch, const DeviceDescription& device = h100_with({})) {
  static const Kernel kernel = any_kernel();
  if (launch.kernel == nullptr) launch.kernel = &kernel;
  Plan plan;
  plan.add(launch);
  ApprovedPlan approved;
  return gate(plan, device, 0, approved).reason();
}

using Triple = std::array<int64_t, 3>;

struct WideLaunch {
  Triple grid, block, cluster;
  int64_t shared_bytes;
};

Extent extent_of(const Triple& sizes) { return {sizes[0], sizes[1], sizes[2]}; }

// The rules again, in arithmetic that cannot wrap.
bool should_pass(const WideLaunch& launch, const Limits& limits) {
  const Triple grid_limits = {limits.grid_x, limits.grid_y, limits.grid_z};
  const Wide cluster_blocks = Wide{launch.cluster[0]} * launch.cluster[1] * launch.cluster[2];
  const Wide block_threads = Wide{launch.block[0]} * launch.block[1] * launch.block[2];
  if (cluster_blocks < 1 || cluster_blocks > 8 || block_threads < 1 || block_threads > 1024) return false;
  Wide total = 1;
  for (size_t axis = 0; axis < 3; ++axis) {
    const int64_t blocks = launch.grid[axis];
    if (blocks < 1 || blocks > grid_limits[axis] || blocks % launch.cluster[axis] != 0) return false;
    const Wide count = Wide{blocks} * (cluster_blocks > 1 ? 1 : launch.block[axis]);
    if (count > limits.threads_per_dimension) return false;
    total *= count;
  }
  return total <= limits.threads_per_launch && launch.block[2] <= 64 &&
         Wide{launch.shared_bytes} + 1024 <= limits.shared_bytes;
}

class LaunchDice {
 public:
  int64_t pick(std::initializer_list<int64_t> choices) { return choices.begin()[random_() % choices.size()]; }

  // Near a power of two, where narrowing goes wrong.
  int64_t size(int most_bits) { return (int64_t{1} << (random_() % (most_bits + 1))) + pick({-1, 0, 0, 0, 1, 16}); }

  WideLaunch launch() {
    const bool wild = pick({0, 0, 0, 1}) != 0;
    return {{size(wild ? 62 : 31), size(wild ? 40 : 8), size(wild ? 33 : 4)},
            {pick({0, 1, 32, 128, 256, 256, 1024, 1025}), pick({1, 1, 1, 4}), pick({1, 1, 1, 1, 64, 65})},
            {pick({1, 1, 1, 2, 8}), pick({1, 1, 1, 1, 2}), pick({1, 1, 1, 1, 1, 1, 1, 0, 3})},
            size(wild ? 62 : 18)};
  }

  void lower(Limits& limits) {
    for (int64_t* limit : {&limits.grid_x, &limits.grid_y, &limits.grid_z, &limits.threads_per_dimension,
                           &limits.threads_per_launch, &limits.shared_bytes}) {
      if (pick({0, 0, 1}) != 0) *limit = std::min(*limit, size(44));
    }
  }

 private:
  std::mt19937_64 random_{20240607};
};

}  // namespace

static_assert(!std::is_default_constructible_v<ApprovedLaunch> && !std::is_aggregate_v<ApprovedLaunch>,
              "only the gate makes what the driver's launch takes");

TEST_CASE("the gate names the grid and the limit", "[gate]") {
  CHECK(refusal({.grid = {1, 124160}, .block = {128}}) == "grid.y is 124160 against a limit of 65535");
  CHECK(refusal({.grid = {1, 65535}, .block = {128}}).empty());
  CHECK(refusal({.grid = {124160}, .block = {128}}).empty());
  CHECK(refusal({.grid = {2147483647}}).empty());
  CHECK_THAT(refusal({.grid = {2147483648}}), contains("grid.x is 2147483648"));
  CHECK_THAT(refusal({.grid = {(int64_t{1} << 32) + 16}}), contains("4294967312"));
  CHECK_THAT(refusal({.grid = {1, 1, 65536}}), contains("grid.z is 65536"));
  CHECK_THAT(refusal({.grid = {4, 0}}), contains("empty"));
  CHECK_THAT(refusal({.grid = {Size(int64_t{1} << 62) * 4}}), contains("overflows"));
  CHECK_THAT(refusal({.grid = {-1}}), contains("overflows"));
}

TEST_CASE("an ordinary launch is bounded in threads and a cluster launch in blocks", "[gate]") {
  const char* limit = GENERATE("threads_per_dimension=4294967295", "threads_per_launch=4294967295");
  const DeviceDescription hip = h100_with({limit});
  CHECK(refusal({.grid = {16777215}, .block = {256}}, hip).empty());
  CHECK_THAT(refusal({.grid = {16777216}, .block = {256}}, hip), contains("4294967296") && contains("4294967295"));
  CHECK_THAT(refusal({.grid = {16777232}, .block = {256}}, hip), contains("4294971392"));
  CHECK(refusal({.grid = {16777232}, .block = {256}, .cluster = {2}}, hip).empty());
}

TEST_CASE("a cluster launch stops at the first block too many", "[gate]") {
  const DeviceDescription by_dimension = h100_with({"threads_per_dimension=1000"});
  CHECK(refusal({.grid = {1000, 1000}, .block = {256}, .cluster = {2}}, by_dimension).empty());
  CHECK_THAT(refusal({.grid = {1000, 1001}, .block = {256}, .cluster = {2}}, by_dimension), contains("1001 blocks"));
  const DeviceDescription by_launch = h100_with({"threads_per_launch=4294967295"});
  CHECK(refusal({.grid = {65537, 65535}, .block = {256}, .cluster = {1, 3}}, by_launch).empty());
  CHECK_THAT(refusal({.grid = {65538, 65535}, .block = {256}, .cluster = {1, 3}}, by_launch), contains("4295032830"));
}

TEST_CASE("clusters are whole, portable and only where the device has them", "[gate]") {
  CHECK(refusal({.grid = {16}, .cluster = {8}}).empty());
  CHECK_THAT(refusal({.grid = {16}, .cluster = {16}}), contains("16 blocks against a limit of 8"));
  CHECK_THAT(refusal({.grid = {15}, .cluster = {2}}), contains("whole clusters"));
  CHECK_THAT(refusal({.grid = {16}, .cluster = {2}}, described_device("a100")), contains("limit of 1"));
}

TEST_CASE("a block fits its kernel and the shared memory, static and dynamic together", "[gate]") {
  Kernel kernel = any_kernel(1000);
  kernel.threads = 256;
  CHECK(refusal({.kernel = &kernel, .block = {256}, .shared_bytes = 231448}).empty());
  CHECK_THAT(refusal({.kernel = &kernel, .shared_bytes = 231449}), contains("232449") && contains("232448"));
  CHECK_THAT(refusal({.kernel = &kernel, .block = {257}}), contains("257 threads against a limit of 256"));
}

TEST_CASE("workspace is held against the limit and against what was given", "[gate]") {
  Plan plan;
  Steps steps = Steps::planning(plan, 300);
  steps.reserve(1);
  steps.reserve(44);
  ApprovedPlan approved;
  CHECK(gate(plan, h100_with({}), 300, approved));
  CHECK(approved.workspace_bytes() == 300);
  CHECK_THAT(gate(plan, h100_with({}), 299, approved).reason(), contains("300") && contains("299 given"));
  CHECK_THAT(gate(plan, h100_with({"workspace_bytes=299"}), 300, approved).reason(), contains("limit of 299"));
}

TEST_CASE("hidden launches pass only under the device's own launch limits", "[gate]") {
  Plan plan;
  plan.add_hidden_launches();
  ApprovedPlan approved;
  CHECK(gate(plan, h100_with({"workspace_bytes=0"}), 0, approved));
  CHECK_FALSE(gate(plan, h100_with({"grid_z=65534"}), 0, approved));
}

TEST_CASE("one bad launch refuses the plan and leaves nothing approved", "[gate]") {
  const Kernel kernel = any_kernel();
  Plan plan;
  plan.add({.kernel = &kernel});
  ApprovedPlan approved;
  REQUIRE(gate(plan, h100_with({}), 0, approved));
  plan.add({.kernel = &kernel, .grid = {1, 65536}});
  CHECK_FALSE(gate(plan, h100_with({}), 0, approved));
  CHECK(approved.launches().empty());
}

TEST_CASE("the gate agrees with 128-bit arithmetic, and narrows without loss", "[gate]") {
  constexpr int kTrials = 100000;
  const Kernel kernel = any_kernel(1024);
  DeviceDescription device = h100_with({});
  const Limits own = device.limits;
  LaunchDice dice;
  int passed = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    device.limits = own;
    dice.lower(device.limits);
    const WideLaunch launch = dice.launch();
    Plan plan;
    plan.add(
        {&kernel, extent_of(launch.grid), extent_of(launch.block), extent_of(launch.cluster), launch.shared_bytes});
    ApprovedPlan approved;
    const Verdict verdict = gate(plan, device, 0, approved);
    if (static_cast<bool>(verdict) != should_pass(launch, device.limits)) FAIL(trial << ": " << verdict.reason());
    if (!verdict) continue;
    ++passed;
    const auto& grid = approved.launches()[0].grid();
    if (Triple{grid[0], grid[1], grid[2]} != launch.grid) FAIL("trial " << trial << " was narrowed");
  }
  CHECK(passed > kTrials / 20);
  CHECK(passed < kTrials / 2);
}

TEST_CASE("a capped grid is the largest that passes", "[gate]") {
  LaunchDice dice;
  for (int trial = 0; trial < 2000; ++trial) {
    DeviceDescription device = h100_with({});
    dice.lower(device.limits);
    const int threads = static_cast<int>(dice.pick({32, 96, 256, 1024}));
    if (!refusal({.block = {threads}}, device).empty()) continue;
    const int64_t wanted = dice.size(62) + 1;
    const int64_t blocks = capped_grid(wanted, threads, device.limits);
    REQUIRE(refusal({.grid = {blocks}, .block = {threads}}, device).empty());
    REQUIRE((blocks == wanted || !refusal({.grid = {blocks + 1}, .block = {threads}}, device).empty()));
  }
}

TEST_CASE("sizes saturate exactly where 128-bit arithmetic leaves 63 bits", "[gate]") {
  LaunchDice dice;
  for (int trial = 0; trial < 20000; ++trial) {
    const int64_t a = dice.size(62), b = dice.size(40), c = dice.size(62);
    const Wide exact = std::min<Wide>(Wide{a} * b + c, Size::kOverflow);
    if ((Size(a) * b + c).value() != exact) FAIL(a << " * " << b << " + " << c);
  }
  CHECK((Size(Size::kOverflow) * 0).overflowed());
}

TEST_CASE("untuned ranges tile every M, and there are few", "[gate]") {
  int count = 1;
  for (MRange range = untuned_range(1); range.m_max != Size::kOverflow; ++count) {
    const MRange next = untuned_range(range.m_max + 1);
    REQUIRE(next.m_min == range.m_max + 1);
    REQUIRE(untuned_range(next.m_max).m_min == next.m_min);
    range = next;
  }
  CHECK(count < 100);
}

}  // namespace gs::test
