#include "tools/tuning/search/search.h"

#include <fmt/core.h>

#include <map>
#include <set>
#include <utility>

#include "tests/support/test.h"

namespace gs {
namespace {

class NamedOnlyTactic final : public Tactic {
 public:
  NamedOnlyTactic(std::string name, double handicap) : Tactic({.name = std::move(name)}), handicap_(handicap) {}
  Verdict list_steps(const Call& /*call*/, Steps& /*steps*/) const override { return Verdict::accept(); }
  double handicap(MRange /*bucket*/) const override { return handicap_; }

 private:
  double handicap_;
};

struct Behaviour {
  double time_us = 10;
  double isolated_us = time_us;
  double estimate_us = 10;
  std::string kernel = "shared";
  std::set<int64_t> wrong_at = {};
  double luck_in_screening = 1;
  double handicap = 0;
};

// Tactics that do as they are told, and a record of what was asked of them.
class ScriptedProfiler final : public Profiler {
 public:
  void add(const std::string& name, const Behaviour& behaviour) {
    script_[name] = behaviour;
    tactics_.push_back(std::make_unique<NamedOnlyTactic>(name, behaviour.handicap));
    candidates_.push_back({tactics_.back().get(), behaviour.estimate_us, {}, behaviour.kernel, name});
  }

  SearchResult search(const SearchRequest& request) { return gs::search(*this, *problem_, candidates_, request); }

  std::string winner(const SearchRequest& request) {
    const Tactic* tactic = search(request).winner;
    return tactic == nullptr ? "none" : tactic->name();
  }

  const std::set<int64_t>& verified_sizes(const std::string& name) { return verified_[name]; }

  std::vector<std::string> discover(const Case& /*where*/, Side /*side*/) override { return {}; }

  std::vector<Trial> verify(const Case& where, const std::vector<TacticRef>& refs,
                            VerifyLevel /*verify_level*/) override {
    std::vector<Trial> trials;
    for (const TacticRef& ref : refs) {
      const bool is_wrong = script_.at(ref.tactic).wrong_at.contains(where.m);
      trials.push_back({ref.tactic, where.m, is_wrong ? Outcome::kWrong : Outcome::kPassed});
      if (!is_wrong) verified_[ref.tactic].insert(where.m);
    }
    return trials;
  }

  std::vector<Trial> time(const Case& where, const std::vector<TacticRef>& refs, TimingLevel timing_level) override {
    std::vector<Trial> trials;
    for (const TacticRef& ref : refs) {
      REQUIRE(verified_[ref.tactic].contains(where.m));
      const Behaviour& behaviour = script_.at(ref.tactic);
      const double luck = timing_level == TimingLevel::kScreen ? behaviour.luck_in_screening : 1;
      trials.push_back(
          {ref.tactic, where.m, Outcome::kPassed, "", {luck * behaviour.time_us, luck * behaviour.isolated_us, 0.002}});
    }
    return trials;
  }

 private:
  std::unique_ptr<Problem> problem_ = make_problem({{"n", int64_t{64}}, {"k", int64_t{64}}});
  std::map<std::string, Behaviour> script_;
  Tactics tactics_;
  std::vector<Candidate> candidates_;
  std::map<std::string, std::set<int64_t>> verified_;
};

constexpr Bucket kSmallBucket = {2, 16};

TEST_CASE("the fastest tactic does not win if it is wrong anywhere in its bucket", "[tuning]") {
  const int64_t m = GENERATE(16, 2, 9);
  ScriptedProfiler profiler;
  profiler.add("sound", {.time_us = 30});
  profiler.add("wrong", {.time_us = 5, .wrong_at = {m}});
  const SearchResult result = profiler.search({.bucket = kSmallBucket});
  CHECK(result.winner->name() == "sound");
  CHECK(result.timing.time_us == 30);
  CHECK(result.measured.at(1).trial.outcome == Outcome::kWrong);
  CHECK(result.measured.at(1).trial.m == m);
  CHECK(profiler.verified_sizes("sound") == std::set<int64_t>{2, 9, 16});
}

TEST_CASE("when the promising all fail, the search goes on to those that looked hopeless", "[tuning]") {
  ScriptedProfiler profiler;
  for (int i = 0; i < 100; ++i) profiler.add(fmt::format("wrong{}", i), {.wrong_at = {16}});
  CHECK(profiler.winner({.bucket = kSmallBucket, .effort = Effort::kQuick}) == "none");
  profiler.add("slow", {.time_us = 900, .estimate_us = 1000});
  CHECK(profiler.winner({.bucket = kSmallBucket, .effort = Effort::kQuick}) == "slow");
}

TEST_CASE("a tactic must win by its handicap, and its recorded time is the measured one", "[tuning]") {
  ScriptedProfiler profiler;
  profiler.add("sturdy", {.time_us = 10});
  profiler.add("fragile", {.time_us = 9.7, .handicap = 0.05});
  CHECK(profiler.winner({.bucket = kSmallBucket}) == "sturdy");
  profiler.add("far ahead", {.time_us = 9, .handicap = 0.05});
  CHECK(profiler.search({.bucket = kSmallBucket}).timing.time_us == 9);
}

TEST_CASE("the incumbent stays unless it loses by more than the noise", "[tuning]") {
  ScriptedProfiler profiler;
  profiler.add("default", {.time_us = 10.02});
  profiler.add("cached", {.time_us = 10.03});
  profiler.add("barely faster", {.time_us = 10});
  CHECK(profiler.winner({.bucket = kSmallBucket}) == "default");
  CHECK(profiler.winner({.bucket = kSmallBucket, .incumbent = "cached"}) == "cached");
  profiler.add("faster", {.time_us = 9.8});
  CHECK(profiler.winner({.bucket = kSmallBucket, .incumbent = "cached"}) == "faster");
}

TEST_CASE("neither a lucky timing nor the overlapped time alone decides", "[tuning]") {
  ScriptedProfiler profiler;
  profiler.add("lucky", {.time_us = 10.5, .luck_in_screening = 0.9});
  profiler.add("slow alone", {.time_us = 9.6, .isolated_us = 11.1});
  profiler.add("best", {.time_us = 10});
  const SearchResult result = profiler.search({.bucket = kSmallBucket});
  CHECK(result.winner->name() == "best");
  CHECK(result.timing.time_us == 10);
}

TEST_CASE("a search times few of many, and finds a kernel that the model underrates", "[tuning]") {
  ScriptedProfiler profiler;
  for (int kernel = 0; kernel < 20; ++kernel) {
    for (int variant = 0; variant < 50; ++variant) {
      profiler.add(fmt::format("k{}v{}", kernel, variant), {.time_us = (kernel == 12 ? 9 : 10 + kernel) + 0.1 * variant,
                                                            .estimate_us = 10 + 0.1 * kernel + 0.1 * variant,
                                                            .kernel = std::to_string(kernel)});
    }
  }
  const SearchResult normal = profiler.search({.bucket = kSmallBucket});
  CHECK(normal.winner->name() == "k12v0");
  CHECK(normal.measured.size() < 250);
  CHECK(profiler.search({.bucket = kSmallBucket, .effort = Effort::kQuick}).measured.size() < 50);
  const SearchResult brief = profiler.search({.bucket = kSmallBucket, .hints = {"k12v0"}, .is_brief = true});
  CHECK(brief.winner->name() == "k12v0");
  CHECK(brief.measured.size() == 6);
  CHECK(profiler.search({.bucket = kSmallBucket, .effort = Effort::kExhaustive}).measured.size() == 1000);
}

}  // namespace
}  // namespace gs
