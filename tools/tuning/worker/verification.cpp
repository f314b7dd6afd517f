#include "tools/tuning/worker/verification.h"

#include "tools/tuning/elapsed.h"
#include "tools/tuning/worker/launcher.h"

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

std::optional<std::string> run_pass(Station& station, const Tactic& tactic, Launcher& launcher, Fixture& fixture,
                                    Pass pass) {
  fixture.poison(station.stream());
  launcher.poison_workspace(pass.workspace_poison);
  station.device().synchronize(station.stream());
  const Elapsed elapsed;
  for (int run = 0; run < pass.runs; ++run) launcher.launch(0, true);
  station.device().synchronize(station.stream());
  station.saw_run(tactic, elapsed.microseconds());
  if (auto overrun = launcher.find_overrun()) return overrun;
  return fixture.find_mismatch(station.stream());
}

}  // namespace

std::optional<std::string> find_wrong_result(Station& station, Tactic& tactic, TestData exact_data, Rigour rigour) {
  const auto charge = station.ledger().charge(Activity::kVerifying);
  if (Fixture* exact = station.fixture(exact_data)) {
    Launcher launcher(station, tactic, *exact);
    if (const auto fault = run_pass(station, tactic, launcher, *exact, {})) return "on exact data, " + *fault;
  }
  Fixture& random = *station.fixture(TestData::kRandom);
  Launcher launcher(station, tactic, random);
  if (const auto fault = run_pass(station, tactic, launcher, random, {})) return "on random data, " + *fault;
  if (rigour == Rigour::kTwoPasses) return std::nullopt;

  // The last run also meets the workspace as the tactic itself leaves it.
  const uint64_t first_digest = random.output_digest();
  const Pass repeat = {.workspace_poison = kOtherWorkspacePoison, .runs = 2};
  if (const auto fault = run_pass(station, tactic, launcher, random, repeat)) return "when run again, " + *fault;
  if (random.output_digest() != first_digest) return "two runs on the same data gave different bits";
  return std::nullopt;
}

}  // namespace gs
