#include "tools/tuning/search/search.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "tools/tuning/measure/elapsed.h"
#include "tools/tuning/search/shortlist.h"

namespace gs {
namespace {

struct EffortRule {
  std::string_view name;
  double screening_s;  // after the first wave, which also pays for the fixtures
  int fewest_waves;
  size_t most_screened;
  size_t finalists;
  size_t vendor_algorithms;
};

constexpr double kNoTimeLimit = std::numeric_limits<double>::infinity();
constexpr size_t kAll = std::numeric_limits<size_t>::max();
constexpr std::array<EffortRule, 3> kEffortRules = {{
    {"quick", 0, 2, 32, 2, 1},
    {"normal", 0.1, 3, 192, 5, 6},
    {"exhaustive", kNoTimeLimit, 0, kAll, 12, kAll},
}};

// A wave holds as many candidates as run once in this time, within the bounds below.
constexpr double kWaveRunsUs = 4000;
constexpr double kSmallestWave = 4;
constexpr double kLargestWave = 16;

// How many times slower than the best a candidate may be expected to be, and still be tried.
constexpr double kReachOfFirstWave = 4;
constexpr double kReachOfRequiredWaves = 2;
constexpr double kReachOfFurtherWaves = 1.25;
constexpr double kAnyReach = std::numeric_limits<double>::infinity();

// Screening is rough: whatever comes this close to its best may be faster. One timing may also have met the power
// limit, so those within the wider margin get a second.
constexpr double kFinalistMargin = 1.1;
constexpr double kSecondLookMargin = 1.2;
constexpr size_t kSecondLooksPerFinalist = 3;

// What an incumbent must lose by, at least and at most, relative to the challenger's score.
constexpr double kLeastNoise = 0.005;
constexpr double kMostNoise = 0.03;

class BucketSearch {
 public:
  BucketSearch(Profiler& profiler, const Problem& problem, std::vector<Candidate> candidates,
               const SearchRequest& request)
      : profiler_(profiler),
        where_{problem, request.bucket.m_max},
        request_(request),
        rule_(kEffortRules.at(static_cast<size_t>(request.effort))),
        seeds_(seeds_of(candidates, request)),
        shortlist_(std::move(candidates)) {}

  SearchResult run() {
    screen_waves();
    look_again();
    fastest_vendor_ = fastest_screened_vendor();
    while (result_.winner == nullptr) {
      const std::vector<size_t> finalists = choose_among(leaders(rule_.finalists, kFinalistMargin));
      for (const size_t finalist : finalists) {
        if (result_.winner == nullptr) confirm(finalist);
        if (measured(finalist).trial.passed()) result_.finalists.push_back(name(finalist));
      }
      if (!still_running().empty()) continue;
      if (shortlist_.exhausted()) break;
      screen(shortlist_.take_best(wave_size(), kAnyReach));
    }
    return std::move(result_);
  }

 private:
  // The incumbent and the runner's default always compete. So does the vendor, of which the model knows little.
  static std::vector<std::string> seeds_of(const std::vector<Candidate>& candidates, const SearchRequest& request) {
    std::vector<std::string> seeds = {request.incumbent};
    for (const Candidate& candidate : candidates) {
      if (seeds.size() == 1 || candidate.tactic->tier() == Tier::kVendor) seeds.push_back(candidate.tactic->name());
    }
    seeds.insert(seeds.end(), request.hints.begin(), request.hints.end());
    return seeds;
  }

  // Positions are in `tried_` and, beside it, in the result's `measured`.
  Measured& measured(size_t position) { return result_.measured[position]; }
  double score(size_t position) { return score_of(position, measured(position).trial); }
  double score_of(size_t position, const Trial& trial) const {
    return trial.timing.score() * (1 + tried_[position]->tactic->handicap({request_.bucket.m_min, where_.m}));
  }
  const std::string& name(size_t position) const { return tried_[position]->tactic->name(); }

  size_t wave_size() const {
    if (request_.is_brief) return static_cast<size_t>(kSmallestWave);
    return static_cast<size_t>(std::clamp(kWaveRunsUs / shortlist_.best_us(), kSmallestWave, kLargestWave));
  }

  std::vector<const Candidate*> next_wave(double reach) {
    return shortlist_.take_best(wave_size(), request_.effort == Effort::kExhaustive ? kAnyReach : reach);
  }

  void screen_waves() {
    std::vector<const Candidate*> wave;
    for (const std::string& seed : seeds_) {
      if (const Candidate* candidate = shortlist_.take(seed)) wave.push_back(candidate);
    }
    for (const Candidate* candidate : next_wave(kReachOfFirstWave)) wave.push_back(candidate);
    screen(wave);
    if (request_.is_brief) return;

    const Elapsed elapsed;
    for (int waves = 1; waves < rule_.fewest_waves || elapsed.seconds() < rule_.screening_s; ++waves) {
      if (tried_.size() >= rule_.most_screened) break;
      wave = next_wave(waves < rule_.fewest_waves ? kReachOfRequiredWaves : kReachOfFurtherWaves);
      if (wave.empty()) break;
      screen(wave);
    }
  }

  void screen(const std::vector<const Candidate*>& wave) {
    std::vector<TacticRef> refs;
    refs.reserve(wave.size());
    for (const Candidate* candidate : wave) refs.push_back(candidate->ref());
    const std::vector<Trial> trials = profiler_.screen(where_, refs);
    for (size_t i = 0; i < wave.size(); ++i) {
      tried_.push_back(wave[i]);
      result_.measured.push_back({trials[i], wave[i]->estimate_us, TimingLevel::kScreen});
      if (trials[i].passed()) shortlist_.record(*wave[i], trials[i].timing.score() / 2);
    }
  }

  // Those that have not failed, fastest first.
  std::vector<size_t> by_speed(std::vector<size_t> positions) {
    std::erase_if(positions, [&](size_t position) { return !measured(position).trial.passed(); });
    std::stable_sort(positions.begin(), positions.end(), [&](size_t a, size_t b) { return score(a) < score(b); });
    return positions;
  }

  std::vector<size_t> still_running() {
    std::vector<size_t> all(tried_.size());
    for (size_t i = 0; i < all.size(); ++i) all[i] = i;
    return by_speed(std::move(all));
  }

  // The first one tried is the incumbent, or the default if the incumbent is no candidate.
  static constexpr size_t kIncumbent = 0;

  // The `count` fastest and the incumbent, if they are within `margin` of the best.
  std::vector<size_t> leaders(size_t count, double margin) {
    std::vector<size_t> found;
    for (const size_t position : still_running()) {
      if (!found.empty() && score(position) > margin * score(found.front())) break;
      if (found.size() < count || position == kIncumbent) found.push_back(position);
    }
    return found;
  }

  std::vector<Trial> time(const std::vector<size_t>& positions, TimingLevel timing_level) {
    std::vector<TacticRef> refs;
    refs.reserve(positions.size());
    for (const size_t position : positions) refs.push_back(tried_[position]->ref());
    return profiler_.time(where_, refs, timing_level);
  }

  // Disturbances only slow a run, so the better timing counts. The slowest go first, before the clock drops.
  void look_again() {
    std::vector<size_t> close = leaders(kSecondLooksPerFinalist * rule_.finalists, kSecondLookMargin);
    if (close.size() < 2) return;
    std::reverse(close.begin(), close.end());
    const std::vector<Trial> trials = time(close, TimingLevel::kScreen);
    for (size_t i = 0; i < trials.size(); ++i) {
      if (!trials[i].passed() || score_of(close[i], trials[i]) < score(close[i])) measured(close[i]).trial = trials[i];
    }
  }

  // In the order in which they deserve to win.
  std::vector<size_t> choose_among(std::vector<size_t> finalists) {
    if (finalists.size() < 2) return finalists;
    const std::vector<Trial> trials = time(finalists, TimingLevel::kFinal);
    for (size_t i = 0; i < trials.size(); ++i) note(finalists[i], trials[i], TimingLevel::kFinal);

    finalists = by_speed(std::move(finalists));
    const auto incumbent = std::find(finalists.begin(), finalists.end(), kIncumbent);
    if (incumbent != finalists.end() && !loses(kIncumbent, finalists.front())) {
      std::rotate(finalists.begin(), incumbent, incumbent + 1);
    }
    return finalists;
  }

  bool loses(size_t incumbent, size_t challenger) {
    const double noise = measured(incumbent).trial.timing.noise + measured(challenger).trial.timing.noise;
    return score(incumbent) > score(challenger) * (1 + std::clamp(noise, kLeastNoise, kMostNoise));
  }

  void note(size_t position, const Trial& trial, TimingLevel timing_level) {
    measured(position).trial = trial;
    measured(position).timing_level = timing_level;
  }

  // Makes it the winner unless it fails now. The timing comes first, while the fixtures of the upper end are there.
  void confirm(size_t position) {
    if (!verified_at(position, where_.m)) return;
    std::vector<TacticRef> refs = {tried_[position]->ref()};
    const std::optional<TacticRef> vendor = vendor_to_compare(position);
    const bool is_the_vendor = vendor && vendor->side == Side::kSubject && vendor->tactic == name(position);
    if (vendor && !is_the_vendor) refs.push_back(*vendor);
    const std::vector<Trial> trials = profiler_.time(where_, refs, TimingLevel::kRecord);
    note(position, trials.front(), TimingLevel::kRecord);
    if (!trials.front().passed()) return;
    for (const int64_t m : probe_sizes(request_.bucket)) {
      if (m != where_.m && !verified_at(position, m)) return;
    }
    result_.winner = tried_[position]->tactic;
    result_.timing = trials.front().timing;
    if (vendor && trials.back().passed()) result_.cublaslt_us = trials.back().timing.time_us;
    if (trials.back().failed()) result_.baseline_failures.push_back(trials.back());
  }

  bool verified_at(size_t position, int64_t m) {
    const Trial trial =
        profiler_.verify({where_.problem, m}, {tried_[position]->ref()}, VerifyLevel::kRepeated).front();
    if (!trial.passed()) measured(position).trial = trial;
    return trial.passed();
  }

  bool is_vendor(size_t position) const { return tried_[position]->tactic->backend() == Backend::kCublasLt; }

  std::optional<size_t> fastest_screened_vendor() {
    for (const size_t position : still_running()) {
      if (is_vendor(position)) return position;
    }
    return std::nullopt;
  }

  std::optional<TacticRef> vendor_to_compare(size_t candidate) {
    if (request_.baseline == nullptr) return std::nullopt;
    if (request_.baseline->is_subject()) {
      if (is_vendor(candidate)) return tried_[candidate]->ref();
      if (fastest_vendor_ && measured(*fastest_vendor_).trial.passed()) return tried_[*fastest_vendor_]->ref();
    }
    if (!std::exchange(asked_baseline_, true)) {
      baseline_ = request_.baseline->fastest(profiler_, where_.m, rule_.vendor_algorithms, result_.baseline_failures);
    }
    return baseline_;
  }

  Profiler& profiler_;
  Case where_;
  const SearchRequest& request_;
  const EffortRule& rule_;
  std::vector<std::string> seeds_;
  Shortlist shortlist_;
  std::vector<const Candidate*> tried_;
  std::optional<size_t> fastest_vendor_;
  bool asked_baseline_ = false;
  std::optional<TacticRef> baseline_;
  SearchResult result_;
};

}  // namespace

std::string_view effort_name(Effort effort) { return kEffortRules.at(static_cast<size_t>(effort)).name; }

std::optional<Effort> effort_named(std::string_view name) {
  for (size_t i = 0; i < kEffortRules.size(); ++i) {
    if (kEffortRules.at(i).name == name) return static_cast<Effort>(i);
  }
  return std::nullopt;
}

size_t vendor_algorithms_at(Effort effort) { return kEffortRules.at(static_cast<size_t>(effort)).vendor_algorithms; }

SearchResult search(Profiler& profiler, const Problem& problem, std::vector<Candidate> candidates,
                    const SearchRequest& request) {
  return BucketSearch(profiler, problem, std::move(candidates), request).run();
}

}  // namespace gs
