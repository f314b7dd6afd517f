// Workers that die.
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <limits>

#include "tests/support/test.h"
#include "tools/tuning/measure/isolated_profiler.h"

namespace gs {
namespace {

// A profiler starts this program again with the argument "worker", which selects this hidden case. Each tactic does
// what its name says, and one that passes gives its worker's process id as the reason.
TEST_CASE("worker", "[.]") {
  const std::unique_ptr<Channel> parent = become_worker();
  const auto next_line = [&] { return parent->receive(std::numeric_limits<double>::infinity()); };
  for (auto line = next_line(); parent->send(encode(WorkerReply{})), (line = next_line());) {
    int64_t position = 0;
    for (const TacticRef& ref : decode_request(*line).refs) {
      parent->send(encode(WorkerReply{.kind = WorkerReply::kStep, .position = position, .text = "verifying"}));
      if (ref.tactic == "crashes") std::raise(SIGKILL);
      while (ref.tactic == "hangs") pause();
      if (ref.tactic == "traps") {
        parent->send(
            encode(WorkerReply{.kind = WorkerReply::kError, .text = "a fault", .error = ErrorKind::kDeviceLost}));
        _exit(1);
      }
      const Trial passed = {.tactic = {}, .reason = std::to_string(getpid())};
      parent->send(encode(WorkerReply{.kind = WorkerReply::kTrial, .position = position++, .trial = passed}));
    }
  }
  _exit(0);
}

std::vector<Trial> verify_in_workers(const std::vector<TacticRef>& refs) {
  const auto problem = make_problem({{"n", int64_t{64}}, {"k", int64_t{64}}});
  return IsolatedProfiler({.name = "host"}, 1).verify({*problem, 1}, refs, VerifyLevel::kTwoPasses);
}

TEST_CASE("a tactic that ends its worker is named, and the rest go on in a new one", "[tuning]") {
  const auto [name, outcome, reason] = GENERATE(table<std::string, Outcome, std::string>({
      {"traps", Outcome::kTrapped, "while verifying: a fault"},
      {"crashes", Outcome::kTrapped, "killed by signal 9"},
      {"hangs", Outcome::kTimedOut, "no answer within 1.0 s"},
  }));
  const std::vector<Trial> trials = verify_in_workers({{"a"}, {name}, {"c"}, {"d"}, {"e"}});
  CHECK(trials.at(1).tactic == name);
  CHECK(trials.at(1).outcome == outcome);
  CHECK_THAT(trials.at(1).reason, test::contains(reason));
  for (const int other : {0, 2, 3, 4}) CHECK(trials.at(other).passed());
  CHECK(trials.at(0).reason != trials.at(2).reason);
  CHECK(trials.at(2).reason == trials.at(4).reason);
  CHECK(kill(std::stoi(trials.at(0).reason), 0) != 0);
}

TEST_CASE("a kernel that keeps ending workers is given up", "[tuning]") {
  const TacticRef fatal = {"traps", "fatal"};
  const std::vector<Trial> trials = verify_in_workers({fatal, fatal, fatal, fatal, {"sound", "other"}});
  CHECK(trials.at(2).outcome == Outcome::kTrapped);
  CHECK(trials.at(3).outcome == Outcome::kSkipped);
  CHECK(trials.at(4).passed());
}

}  // namespace
}  // namespace gs
