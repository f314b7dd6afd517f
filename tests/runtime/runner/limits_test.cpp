// Every operation under lowered limits.
#include <algorithm>
#include <random>
#include <set>

#include "runtime/cache/cache_file.h"
#include "tests/runtime/runner/scripted.h"
#include "tests/support/serving.h"
#include "tests/support/test.h"

namespace gs::test {
namespace {

__extension__ using WideCount = __int128;

bool is_within(const Launch& launch, const Limits& limits) {
  const bool clustered = launch.cluster.volume() > 1;
  const auto count = [&](Size blocks, Size threads) {
    return WideCount{blocks.value()} * (clustered ? 1 : threads.value());
  };
  const std::array counts = {count(launch.grid.x, launch.block.x), count(launch.grid.y, launch.block.y),
                             count(launch.grid.z, launch.block.z)};
  return launch.grid.x.value() <= limits.grid_x && launch.grid.y.value() <= limits.grid_y &&
         launch.grid.z.value() <= limits.grid_z &&
         *std::max_element(counts.begin(), counts.end()) <= limits.threads_per_dimension &&
         counts[0] * counts[1] * counts[2] <= limits.threads_per_launch;
}

constexpr std::array kLowLimits = {"grid_x=1",
                                   "grid_y=1",
                                   "shared_bytes=20000",
                                   "threads_per_launch=256",
                                   "threads_per_dimension=128",
                                   "threads_per_launch=64",
                                   "workspace_bytes=0"};

struct Squeeze {
  std::string limit;
  std::string refused_tactic;
};

// Limits under which a tactic of ours that is otherwise accepted is refused, and something else is left.
std::vector<Squeeze> squeezes_of(const Problem& problem, const std::string& device, int64_t m) {
  std::vector<Squeeze> found;
  const DeviceDescription own = describe_device({.name = device});
  const Catalog catalog(own, {});
  Selector unlimited(problem, {own, catalog}, {.backend = Backend::kRegistry});
  const Selection accepted = unlimited.select(m);
  for (const char* limit : kLowLimits) {
    const DeviceDescription lowered = with_limits(own, {limit});
    Selector selector(problem, {lowered, catalog}, {});
    if (selector.select(1).chain.empty()) continue;
    const Selection left = selector.select(m);
    for (const PlannedTactic& candidate : accepted.chain) {
      const auto is_it = [&](const PlannedTactic& other) { return other.tactic->name() == candidate.tactic->name(); };
      if (left.chain.empty() || std::none_of(left.rejected.begin(), left.rejected.end(), is_it)) continue;
      found.push_back({limit, candidate.tactic->name()});
      break;
    }
  }
  return found;
}

}  // namespace

TEST_CASE("these tests cover every operation, and each with a choice of tactics can be squeezed", "[runner]") {
  const ResolvedDevice h100({.name = "h100"});
  std::set<std::string> covered;
  for (const Fields& fields : one_of_each_operation()) {
    INFO(fields.describe());
    covered.insert(fields.text("op"));
    const auto problem = make_problem(fields);
    const bool has_choice = problem->tactics({h100.description(), h100.catalog()}).size() > 1;
    CHECK(squeezes_of(*problem, "h100", 9).empty() != has_choice);
  }
  CHECK(covered.size() == operations().size());
}

TEST_CASE("under any limits, at any M, some plan is accepted and all accepted ones are within them", "[runner]") {
  std::mt19937_64 random(7);
  const auto power_of_two = [&](int least, int most) { return int64_t{1} << (least + random() % (most - least + 1)); };
  for (const char* name : {"h100", "a100"}) {
    DeviceDescription device = described_device(name);
    const Catalog catalog(device, {});
    const Limits own = device.limits;
    for (const Fields& fields : one_of_each_operation()) {
      const auto problem = make_problem(fields);
      for (int trial = 0; trial < 25; ++trial) {
        device.limits = own;
        lower_limit(device.limits, fmt::format("threads_per_launch={}", power_of_two(11, 40) - 1));
        lower_limit(device.limits, fmt::format("threads_per_dimension={}", power_of_two(11, 32) - 1));
        lower_limit(device.limits, fmt::format("grid_y={}", power_of_two(0, 16)));
        const int64_t m = power_of_two(0, fields.text("op") == "gemm" ? 34 : 24) + static_cast<int64_t>(random() % 17);
        INFO(name << " " << fields.describe() << " m=" << m << " trial " << trial);
        Selector selector(*problem, {device, catalog}, {});
        const Selection selection = selector.select(m);
        INFO(selection.reason);
        REQUIRE_FALSE(selection.chain.empty());
        for (const PlannedTactic& candidate : selection.chain) {
          const auto launches = candidate.plan.launches();
          const auto within = [&](const Launch& launch) { return is_within(launch, device.limits); };
          REQUIRE((!launches.empty() && std::all_of(launches.begin(), launches.end(), within)));
        }
      }
    }
  }
}

// A prepared problem's one bound rests on this.
TEST_CASE("no tactic's workspace shrinks as M grows", "[runner]") {
  const ResolvedDevice h100({.name = "h100"});
  const DeviceDescription& device = h100.description();
  for (const Fields& fields : one_of_each_operation()) {
    const auto problem = make_problem(fields);
    int64_t accepted = 0;
    for (const auto& tactic : problem->tactics({device, h100.catalog()})) {
      int64_t bytes = 0;
      for (int64_t m = 1; m < 20000; m += 1 + m / 16) {
        ApprovedPlan approved;
        if (!admit(*tactic, planning_call(m, device), device, approved)) continue;
        if (approved.workspace_bytes() < bytes) FAIL(fields.describe() << ": " << tactic->name() << " at M=" << m);
        bytes = approved.workspace_bytes();
        ++accepted;
      }
    }
    CHECK(accepted > 0);
  }
}

TEST_CASE("untuned, every operation is right under each low launch limit", "[runner][gpu]") {
  GS_REQUIRE_GPU();
  for (const std::string limit : kLowLimits) {
    if (limit.starts_with("workspace")) continue;
    const auto runner = runner_on("cuda:0", {.device = {.limits = {limit}, .pool_memory = true}});
    for (const Fields& fields : one_of_each_operation()) {
      INFO(fields.describe() << " with " << limit);
      const Served served(runner, fields, 37);
      served.run();
      CHECK_THAT(served.mismatch(), is_nothing());
    }
  }
}

TEST_CASE("a tuned tactic that limits refuse falls back to a right result, says so once, and fails if strict",
          "[runner][gpu]") {
  GS_REQUIRE_GPU();
  constexpr int64_t kM = 9;
  const DeviceDescription gpu = describe_device({.name = "cuda:0"});
  for (const Fields& fields : one_of_each_operation()) {
    const auto problem = make_problem(fields);
    for (const Squeeze& squeeze : squeezes_of(*problem, "cuda:0", kM)) {
      INFO(fields.describe() << " with " << squeeze.limit);
      const TempDir folder;
      RunnerSettings settings = {.device = {.limits = {squeeze.limit}}, .cache = folder / "tactics.json"};
      edit_cache(*settings.cache, [&](Cache& cache) {
        cache.merge(CachedProblem{.key = CacheKey::of(gpu, problem->key()),
                                  .fields = problem->fields(),
                                  .pins = {{squeeze.refused_tactic, {kM, kM}}}});
      });
      WarningLog log;
      log.attach(settings);
      const auto runner = runner_on("cuda:0", settings);
      const Served served(runner, fields, kM);
      served.run();
      served.run();
      CHECK_THAT(served.mismatch(), is_nothing());
      CHECK(runner->counters().fallbacks == 2);
      REQUIRE(log.lines().size() == 1);
      CHECK_THAT(log.lines()[0], contains("falls back") && contains(squeeze.refused_tactic));

      settings.strict = true;
      CHECK_THROWS_WITH(Prepared(runner_on("cuda:0", settings), make_problem(fields), kM), contains("strict mode"));
    }
  }
}

}  // namespace gs::test
