#include "tools/tuning/measure/verification.h"

#include "tools/tuning/measure/elapsed.h"
#include "tools/tuning/measure/launcher.h"

namespace gs {
namespace {

// NaN in every floating-point format, and -1 as a counter.
constexpr uint8_t kWorkspacePoison = 0xFF;

// A large finite value, which survives the comparisons and selections that drop a NaN.
constexpr uint8_t kOtherWorkspacePoison = 0x5A;

struct Pass {
  uint8_t workspace_poison = kWorkspacePoison;
  int runs = 1;
};

std::optional<std::string> run_pass(Testbed& testbed, const Tactic& tactic, Launcher& launcher, Fixture& fixture,
                                    Pass pass) {
  fixture.poison(testbed.stream());
  launcher.poison_workspace(pass.workspace_poison);
  testbed.device().synchronize(testbed.stream());
  const Elapsed elapsed;
  for (int run = 0; run < pass.runs; ++run) launcher.launch(0, true);
  testbed.device().synchronize(testbed.stream());
  testbed.saw_run(tactic, elapsed.microseconds());
  if (auto overrun = launcher.find_overrun()) return overrun;
  return fixture.find_mismatch(testbed.stream());
}

}  // namespace

std::optional<std::string> find_wrong_result(Testbed& testbed, Tactic& tactic, TestData exact_data,
                                             VerifyLevel verify_level) {
  const auto timed = testbed.activity_timer().time(Activity::kVerifying);
  if (Fixture* exact = testbed.fixture(exact_data)) {
    Launcher launcher(testbed, tactic, *exact);
    if (const auto fault = run_pass(testbed, tactic, launcher, *exact, {})) return "on exact data, " + *fault;
  }
  Fixture& random = *testbed.fixture(TestData::kRandom);
  Launcher launcher(testbed, tactic, random);
  if (const auto fault = run_pass(testbed, tactic, launcher, random, {})) return "on random data, " + *fault;
  if (verify_level == VerifyLevel::kTwoPasses) return std::nullopt;

  // The last run also meets the workspace as the tactic itself leaves it.
  const uint64_t first_digest = random.output_digest();
  const Pass repeat = {.workspace_poison = kOtherWorkspacePoison, .runs = 2};
  if (const auto fault = run_pass(testbed, tactic, launcher, random, repeat)) return "when run again, " + *fault;
  if (random.output_digest() != first_digest) return "two runs on the same data gave different bits";
  return std::nullopt;
}

}  // namespace gs
