#include "runtime/runner/chain.h"

#include <algorithm>
#include <set>

#include "runtime/base/error.h"

namespace gs {
namespace {

// Hundreds of tactics may be accepted, and loading takes time. After the first, one is kept only if it may take a call
// that those before it refuse: it is of another family, needs no workspace, is a last resort, or has nothing to load.
std::vector<const Tactic*> worth_loading(const Ranking& ranking, int64_t m, const DeviceDescription& device) {
  std::vector<const Tactic*> kept;
  std::set<std::string_view> families;
  const auto is_new = [&](const Kernel* kernel) { return kernel != nullptr && !families.contains(kernel->family); };
  bool all_need_workspace = true;
  for (const Tactic* tactic : ranking.order) {
    const auto kernels = tactic->kernels();
    const bool differs =
        tactic->tier() == Tier::kGeneric || kernels.empty() || std::any_of(kernels.begin(), kernels.end(), is_new);
    ApprovedPlan approved;
    if (!(differs || all_need_workspace) || !admit(*tactic, planning_call(m, device), device, approved)) continue;
    const bool needs_workspace = approved.workspace_bytes() > 0;
    if (!differs && needs_workspace) continue;
    kept.push_back(tactic);
    all_need_workspace &= needs_workspace;
    for (const Kernel* kernel : kernels) {
      if (kernel != nullptr) families.insert(kernel->family);
    }
  }
  return kept;
}

// The workspace at the largest M of the range that the tactic takes, given that it takes one end.
int64_t most_workspace(const Tactic& tactic, MRange range, const DeviceDescription& device) {
  ApprovedPlan approved;
  int64_t bytes = 0;
  for (int64_t m = range.m_max; range.m_min <= range.m_max; m = range.m_min + (range.m_max - range.m_min) / 2) {
    if (admit(tactic, planning_call(m, device), device, approved)) {
      bytes = approved.workspace_bytes();
      range.m_min = m + 1;
    } else {
      range.m_max = m - 1;
    }
  }
  return bytes;
}

class ChainBuilder {
 public:
  ChainBuilder(const Runner& runner, const Problem& problem, Selector& selector, Loading loading)
      : runner_(runner), selector_(selector), loading_(loading), problem_(problem.key().describe()) {}

  Chain build(int64_t m_min, int64_t max_m) {
    Ranking ranking = selector_.rank(m_min);
    ranking.range.m_max = std::min(ranking.range.m_max, max_m);
    if (!ranking.lost_entry.empty()) report_lost_entry(ranking);

    std::string lost_first;  // why the tactic that should have served cannot be loaded
    while (true) {
      Chain chain = choose(ranking, lost_first);
      const auto [failed, reason] = load(chain);
      if (failed == nullptr) return chain;
      const bool was_first = failed == chain.steps.front().tactic;
      report_once(was_first || failed->tier() != Tier::kVendor ? GEMMSMITH_LOG_WARNING : GEMMSMITH_LOG_INFO, reason);
      if (was_first && lost_first.empty()) lost_first = reason;
      std::erase(ranking.order, failed);
    }
  }

 private:
  Chain choose(const Ranking& ranking, const std::string& lost_first) const {
    Chain chain;
    chain.range = ranking.range;
    chain.has_entry = ranking.cached != nullptr;
    chain.has_stale_entry = ranking.is_stale;
    chain.tuned_us = ranking.tuned_us;
    std::set<const Tactic*> kept;
    for (const int64_t m : std::set{ranking.range.m_min, ranking.range.m_max}) {
      const std::vector<const Tactic*> tactics = worth_loading(ranking, m, runner_.device().description());
      kept.insert(tactics.begin(), tactics.end());
      const bool is_served = !tactics.empty() && selector_.source_of(ranking, *tactics.front()) != Source::kFallback;
      if (is_served && lost_first.empty()) continue;

      Selection selection = selector_.select(ranking, m);
      if (!lost_first.empty()) selection.reason = lost_first;
      require_fallback(selection, m);
      chain.fallback_reason = selection.reason;
      if (!selection.rejected.empty()) chain.fallback_cause = selection.rejected.front().verdict.cause();
    }
    for (Tactic* tactic : ranking.order) {
      if (!kept.contains(tactic)) continue;
      chain.steps.push_back({tactic, lost_first.empty() ? selector_.source_of(ranking, *tactic) : Source::kFallback});
      chain.workspace_bytes =
          std::max(chain.workspace_bytes, most_workspace(*tactic, chain.range, runner_.device().description()));
    }
    return chain;
  }

  void require_fallback(const Selection& selection, int64_t m) const {
    if (selection.chain.empty()) {
      fail(ErrorKind::kNoTactic, "nothing can run {} at M={}: {}", problem_, m, selection.reason);
    }
    if (runner_.settings().strict) {
      fail(ErrorKind::kNoTactic, "strict mode forbids falling back to {} for {} at M={}: {}",
           selection.chain.front().tactic->name(), problem_, m, selection.reason);
    }
  }

  // The first step that the driver or a library would not load, and why; or null.
  std::pair<Tactic*, std::string> load(const Chain& chain) const {
    if (loading_ == Loading::kNone) return {};
    for (const Chain::Step& step : chain.steps) {
      try {
        step.tactic->prepare(runner_.device(), chain.range.m_min, chain.range.m_max);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::kSystem && error.kind() != ErrorKind::kUnsupported) throw;
        return {step.tactic, fmt::format("{} is not available: {}", step.tactic->name(), error.what())};
      }
    }
    return {};
  }

  // An upgrade makes most entries stale at once, so the first stands for all of a runner's.
  void report_lost_entry(const Ranking& ranking) {
    if (!ranking.is_stale) {
      report_once(GEMMSMITH_LOG_WARNING, ranking.lost_entry);
    } else if (loading_ == Loading::kLoad && runner_.reported_causes("the cache").is_new("stale entries")) {
      report_once(GEMMSMITH_LOG_WARNING,
                  ranking.lost_entry + "; `gemmsmith tune --revalidate` renews all stale entries");
    } else {
      report_once(GEMMSMITH_LOG_INFO, ranking.lost_entry);
    }
  }

  void report_once(gemmsmith_log_level level, const std::string& message) {
    if (loading_ == Loading::kLoad && reported_.insert(message).second) runner_.log(level, "{}: {}", problem_, message);
  }

  const Runner& runner_;
  Selector& selector_;
  Loading loading_;
  std::string problem_;
  std::set<std::string> reported_;
};

}  // namespace

std::vector<Chain> build_chains(const Runner& runner, const Problem& problem, Selector& selector, int64_t max_m,
                                Loading loading) {
  if (max_m < 1 || Size(max_m).overflowed()) {
    bad_input("\"max_m\" is {}, but must be the largest M that will be run: at least 1, and below 2^63 - 1", max_m);
  }
  problem.check_m(max_m);
  ChainBuilder builder(runner, problem, selector, loading);
  std::vector<Chain> chains;
  for (int64_t m = 1; m <= max_m; m = chains.back().range.m_max + 1) chains.push_back(builder.build(m, max_m));
  return chains;
}

}  // namespace gs
