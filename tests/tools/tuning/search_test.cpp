#include "tools/tuning/search.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "runtime/device/open.h"
#include "tests/support/test.h"
#include "tools/tuning/benchmark.h"
#include "tools/tuning/timing_method.h"

namespace gs {
namespace {

class NamedOnlyTactic final : public Tactic {
 public:
  explicit NamedOnlyTactic(std::string name) : Tactic({.name = std::move(name)}) {}
  Verdict plan(const Call& /*call*/, Plan& /*plan*/) const override { return Verdict::accept(); }
  double estimate_us(int64_t /*m*/) const override { return 0; }
  void execute(const Call& /*call*/, const ApprovedPlan& /*approved*/, Device& /*device*/) const override {}
};

struct Behaviour {
  double time_us = 10;
  double isolated_us = time_us;
  double estimate_us = 10;
  std::string kernel = "shared";
  std::set<int64_t> wrong_at = {};
  double luck_in_screening = 1;
};

// Tactics that do as they are told, and a record of what was asked of them.
class ScriptedLab final : public Lab {
 public:
  void add(const std::string& name, const Behaviour& behaviour) {
    script_[name] = behaviour;
    tactics_.push_back(std::make_unique<NamedOnlyTactic>(name));
    prospects_.push_back({tactics_.back().get(), behaviour.estimate_us, {}, behaviour.kernel, name});
  }

  SearchResult search(const SearchRequest& request) { return gs::search(*this, *problem_, prospects_, request); }

  std::string winner(const SearchRequest& request) {
    const Tactic* tactic = search(request).winner;
    return tactic == nullptr ? "none" : tactic->name();
  }

  const std::set<int64_t>& verified_sizes(const std::string& name) { return verified_[name]; }

  std::vector<std::string> discover(const Case& /*where*/, Side /*side*/) override { return {}; }

  std::vector<Trial> verify(const Case& where, const std::vector<Contender>& contenders, Rigour /*rigour*/) override {
    std::vector<Trial> trials;
    for (const Contender& contender : contenders) {
      const bool is_wrong = script_.at(contender.tactic).wrong_at.contains(where.m);
      trials.push_back({contender.tactic, where.m, is_wrong ? Outcome::kWrong : Outcome::kPassed});
      if (!is_wrong) verified_[contender.tactic].insert(where.m);
    }
    return trials;
  }

  std::vector<Trial> time(const Case& where, const std::vector<Contender>& contenders, Precision precision) override {
    std::vector<Trial> trials;
    for (const Contender& contender : contenders) {
      REQUIRE(verified_[contender.tactic].contains(where.m));
      const Behaviour& behaviour = script_.at(contender.tactic);
      const double luck = precision == Precision::kScreen ? behaviour.luck_in_screening : 1;
      trials.push_back({contender.tactic,
                        where.m,
                        Outcome::kPassed,
                        "",
                        {luck * behaviour.time_us, luck * behaviour.isolated_us, 0.002}});
    }
    return trials;
  }

 private:
  std::unique_ptr<Problem> problem_ = make_problem({{"n", int64_t{64}}, {"k", int64_t{64}}});
  std::map<std::string, Behaviour> script_;
  Tactics tactics_;
  std::vector<Prospect> prospects_;
  std::map<std::string, std::set<int64_t>> verified_;
};

constexpr Bucket kSmallBucket = {2, 16};

TEST_CASE("the fastest tactic does not win if it is wrong anywhere in its bucket", "[tuning]") {
  const int64_t m = GENERATE(16, 2, 9);
  ScriptedLab lab;
  lab.add("sound", {.time_us = 30});
  lab.add("wrong", {.time_us = 5, .wrong_at = {m}});
  const SearchResult result = lab.search({.bucket = kSmallBucket});
  CHECK(result.winner->name() == "sound");
  CHECK(result.timing.time_us == 30);
  CHECK(result.measured.at(1).trial.outcome == Outcome::kWrong);
  CHECK(result.measured.at(1).trial.m == m);
  CHECK(lab.verified_sizes("sound") == std::set<int64_t>{2, 9, 16});
}

TEST_CASE("when the promising all fail, the search goes on to those that looked hopeless", "[tuning]") {
  ScriptedLab lab;
  for (int i = 0; i < 100; ++i) lab.add(fmt::format("wrong{}", i), {.wrong_at = {16}});
  CHECK(lab.winner({.bucket = kSmallBucket, .effort = Effort::kQuick}) == "none");
  lab.add("slow", {.time_us = 900, .estimate_us = 1000});
  CHECK(lab.winner({.bucket = kSmallBucket, .effort = Effort::kQuick}) == "slow");
}

TEST_CASE("the incumbent stays unless it loses by more than the noise", "[tuning]") {
  ScriptedLab lab;
  lab.add("default", {.time_us = 10.02});
  lab.add("cached", {.time_us = 10.03});
  lab.add("barely faster", {.time_us = 10});
  CHECK(lab.winner({.bucket = kSmallBucket}) == "default");
  CHECK(lab.winner({.bucket = kSmallBucket, .incumbent = "cached"}) == "cached");
  lab.add("faster", {.time_us = 9.8});
  CHECK(lab.winner({.bucket = kSmallBucket, .incumbent = "cached"}) == "faster");
}

TEST_CASE("neither a lucky timing nor the overlapped time alone decides", "[tuning]") {
  ScriptedLab lab;
  lab.add("lucky", {.time_us = 10.5, .luck_in_screening = 0.9});
  lab.add("slow alone", {.time_us = 9.6, .isolated_us = 11.1});
  lab.add("best", {.time_us = 10});
  const SearchResult result = lab.search({.bucket = kSmallBucket});
  CHECK(result.winner->name() == "best");
  CHECK(result.timing.time_us == 10);
}

TEST_CASE("a search times few of many, and finds a kernel that the model underrates", "[tuning]") {
  ScriptedLab lab;
  for (int kernel = 0; kernel < 20; ++kernel) {
    for (int variant = 0; variant < 50; ++variant) {
      lab.add(fmt::format("k{}v{}", kernel, variant), {.time_us = (kernel == 12 ? 9 : 10 + kernel) + 0.1 * variant,
                                                       .estimate_us = 10 + 0.1 * kernel + 0.1 * variant,
                                                       .kernel = std::to_string(kernel)});
    }
  }
  const SearchResult normal = lab.search({.bucket = kSmallBucket});
  CHECK(normal.winner->name() == "k12v0");
  CHECK(normal.measured.size() < 250);
  CHECK(lab.search({.bucket = kSmallBucket, .effort = Effort::kQuick}).measured.size() < 50);
  CHECK(lab.search({.bucket = kSmallBucket, .effort = Effort::kExhaustive}).measured.size() == 1000);
}

TEST_CASE("a drop of the clock in the middle of a round changes no ranking", "[tuning]") {
  const auto rounds_slow_from = [](double time_us, int first_slow) {
    std::vector<Timing> rounds(5, {time_us, time_us});
    std::fill(rounds.begin() + first_slow, rounds.end(), Timing{1.12 * time_us, 1.12 * time_us});
    return rounds;
  };
  std::vector<std::vector<Timing>> rounds = {rounds_slow_from(102, 3), rounds_slow_from(100, 2)};
  const auto ratio = [&] { return summarize_rounds(rounds[0]).score() / summarize_rounds(rounds[1]).score(); };
  CHECK(ratio() < 0.92);
  cancel_drift(rounds);
  CHECK(ratio() == Approx(1.02));
}

// The least that is read between two reads of one copy, as the overlapped and the isolated replay take turns.
int least_reuse_distance(int launches, int copies) {
  std::map<int, int> last_read;
  int least = copies;
  for (int i = 0; i < 4 * launches; ++i) {
    const auto [last, is_first] = last_read.try_emplace(i % (2 * launches) % copies, i);
    if (!is_first) least = std::min(least, i - std::exchange(last->second, i));
  }
  return least;
}

TEST_CASE("no replay finds weights that the one before left in the L2", "[tuning]") {
  const DeviceDescription device = describe_device({.name = GENERATE("h100", "b200")});
  const auto precision = GENERATE(Precision::kScreen, Precision::kFinal, Precision::kRecord, Precision::kPublish);
  for (int step = 0; step < 95; ++step) {
    const double bytes = 5e6 * std::pow(1.07, step);
    const Work work = {.bytes = bytes, .cold_bytes = bytes, .flops = bytes};
    const int copies = copies_to_rotate(work, device, int64_t{80} << 30);
    const int launches = launches_per_replay(precision, 2 + floor_us(work, device), copies, work, device);
    CAPTURE(bytes, copies, launches);
    REQUIRE(copies >= 8);
    REQUIRE(copies * bytes >= 400e6);
    REQUIRE(least_reuse_distance(launches, copies) * bytes >= 4.0 * static_cast<double>(device.l2_bytes));
  }
}

TEST_CASE("copies fit in free memory, and a time beyond the peak bandwidth is refused", "[tuning]") {
  const DeviceDescription h100 = describe_device({.name = "h100"});
  const Work work = {.bytes = 1e9, .cold_bytes = 1e9, .flops = 1e9};
  CHECK(copies_to_rotate(work, h100, int64_t{6'500'000'000}) == 3);
  CHECK(copies_to_rotate({.bytes = 1e9, .cold_bytes = 1e9, .flops = 4e12}, h100, int64_t{80} << 30) == 2);
  CHECK_FALSE(beats_peak_bandwidth({.time_us = 320, .isolated_us = 322}, work, h100));
  CHECK_FALSE(beats_peak_bandwidth({.time_us = 320}, work, h100));
  CHECK_THAT(beats_peak_bandwidth({.time_us = 278, .isolated_us = 322}, work, h100).value(),
             test::contains("3.60 TB/s"));
}

}  // namespace
TEST_CASE("A benchmark rests before heavy arithmetic and before the case after it, and never on the host") {
  const auto rests_on = [](const std::string& name) {
    const DeviceDescription device = describe_device({.name = name});
    CoolDown cool_down(device);
    std::vector<bool> rests;
    for (const double flops : {1e9, 1e12, 1e9, 1e9})
      rests.push_back(cool_down.rest_before({.flops = flops}).count() > 0);
    return rests;
  };
  CHECK(rests_on("h100") == std::vector{false, true, true, false});
  CHECK(rests_on("host") == std::vector{false, false, false, false});
}

}  // namespace gs
