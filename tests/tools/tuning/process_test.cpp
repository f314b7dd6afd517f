// What crosses a process boundary: workers that die, and a cache that the program tunes and the library serves.
#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <limits>

#include "gemmsmith/gemm.hpp"
#include "runtime/cache/cache_file.h"
#include "tests/support/test.h"
#include "tools/tuning/isolated_lab.h"

namespace gs {
namespace {

// A lab starts this program again with the argument "worker", which selects this hidden case. Each contender does what
// its name says, and one that passes gives its worker's process id as the reason.
TEST_CASE("worker", "[.]") {
  const std::unique_ptr<Channel> parent = become_worker();
  const auto next_line = [&] { return parent->receive(std::numeric_limits<double>::infinity()); };
  for (auto line = next_line(); parent->send(encode(WorkerReply{})), (line = next_line());) {
    int64_t position = 0;
    for (const Contender& contender : decode_request(*line).contenders) {
      parent->send(encode(WorkerReply{.kind = WorkerReply::kStep, .contender = position, .text = "verifying"}));
      if (contender.tactic == "crashes") std::raise(SIGKILL);
      while (contender.tactic == "hangs") pause();
      if (contender.tactic == "traps") {
        parent->send(
            encode(WorkerReply{.kind = WorkerReply::kError, .text = "a fault", .error = ErrorKind::kDeviceLost}));
        _exit(1);
      }
      const Trial passed = {.tactic = {}, .reason = std::to_string(getpid())};
      parent->send(encode(WorkerReply{.kind = WorkerReply::kTrial, .contender = position++, .trial = passed}));
    }
  }
  _exit(0);
}

std::vector<Trial> verify_in_workers(const std::vector<Contender>& contenders) {
  const auto problem = make_problem({{"n", int64_t{64}}, {"k", int64_t{64}}});
  return IsolatedLab({.name = "host"}, 1).verify({*problem, 1}, contenders, Rigour::kTwoPasses);
}

TEST_CASE("a contender that ends its worker is named, and the rest go on in a new one", "[tuning]") {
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
  const Contender deadly = {"traps", "deadly"};
  const std::vector<Trial> trials = verify_in_workers({deadly, deadly, deadly, deadly, {"sound", "other"}});
  CHECK(trials.at(2).outcome == Outcome::kTrapped);
  CHECK(trials.at(3).outcome == Outcome::kSkipped);
  CHECK(trials.at(4).passed());
}

TEST_CASE("the library serves what the program tuned, and counts a miss beyond it", "[tuning]") {
  constexpr int64_t kN = 48;
  constexpr int64_t kK = 100;
  constexpr int64_t kMostTokens = 129;
  constexpr uint16_t kOneInBf16 = 0x3F80;
  const test::TempDir folder;
  const std::string cache = folder / "tactics.json";
  const std::string command = fmt::format(
      "'{}/gemmsmith' tune --device host --m 1,128 --n {} --k {} --output-format fp32 -o '{}' >/dev/null 2>&1",
      test::bin_dir().string(), kN, kK, cache);
  REQUIRE(std::system(command.c_str()) == 0);  // NOLINT(cert-env33-c, concurrency-mt-unsafe)
  const std::string winner = load_cache(cache).problems().at(0)->entries.at(1).tactic;

  const gemmsmith::Runner runner({.device = "host", .cache = cache, .strict = true});
  const auto product =
      runner.prepare(gemmsmith::Gemm{.n = kN, .k = kK, .output = gemmsmith::Format::fp32, .max_m = kMostTokens});
  CHECK(product.choice(100).tactic == winner);
  const std::vector<uint16_t> ones(kMostTokens * kK, kOneInBf16);
  for (const int64_t m : {int64_t{100}, kMostTokens}) {
    std::vector<float> out(m * kN);
    product.run({.m = m, .x = ones.data(), .weights = ones.data(), .out = out.data()});
    CHECK(out == std::vector<float>(m * kN, kK));
    CHECK(runner.counters().hits == 1);
    CHECK(runner.counters().misses == (m == kMostTokens ? 1 : 0));
  }
}

}  // namespace
}  // namespace gs
