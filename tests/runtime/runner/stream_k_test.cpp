#include <algorithm>

#include "runtime/cache/cache_file.h"
#include "tests/runtime/runner/scripted.h"
#include "tests/support/serving.h"

namespace gs::test {

TEST_CASE("a cached Stream-K tactic without its workspace is right, counted and logged once", "[runner][gpu]") {
  GS_REQUIRE_GPU();
  constexpr int64_t kM = 1100;
  const Fields fields = fields_of("n=4096 k=1024");
  const auto problem = make_problem(fields);
  const auto untuned = runner_on("cuda:0");
  const DeviceDescription& device = untuned->device().description();
  const Tactics tactics = problem->tactics(untuned->target());
  const auto found = std::ranges::find_if(tactics, [&](const auto& tactic) {
    ApprovedPlan approved;
    return tactic->backend() == Backend::kRegistry && admit(*tactic, {.m = kM}, device, approved) &&
           !approved.shortfall();
  });
  GS_SKIP_UNLESS(found != tactics.end(), "this GPU has no Stream-K tactic");

  const TempDir folder;
  CachedProblem cached;
  cached.key = CacheKey::of(device, problem->key());
  cached.fields = problem->fields();
  cached.entries.push_back({.bucket = {kM, kM},
                            .tactic = (*found)->name(),
                            .backend = "registry",
                            .fingerprint = (*found)->fingerprint(),
                            .time_us = 1});
  RunnerSettings settings;
  settings.cache = folder / "tactics.json";
  edit_cache(*settings.cache, [&](Cache& cache) { cache.merge(cached); });
  WarningLog log;
  log.attach(settings);
  const auto runner = runner_on("cuda:0", settings);
  const Served served(runner, fields, kM);

  served.run();
  CHECK_THAT(served.mismatch(), is_nothing());
  served.poison();
  for (int call = 0; call < 2; ++call) served.prepared().run(kM, served.operands(), {}, served.stream());
  CHECK_THAT(served.mismatch(), is_nothing());
  CHECK(runner->counters().hits == 1);
  CHECK(runner->counters().fallbacks == 2);
  CHECK(log.count("another order of summation") == 1);
}

}  // namespace gs::test
