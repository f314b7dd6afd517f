#include "runtime/runner/prepared.h"

#include <algorithm>
#include <atomic>
#include <optional>

#include "runtime/base/error.h"
#include "runtime/device/cuda_device.h"
#include "runtime/device/graph_references.h"
#include "runtime/runner/chain.h"
#include "runtime/runner/fallback_reason.h"
#include "runtime/runner/retired.h"
#include "runtime/runner/runner.h"

namespace gs {
namespace {

Call call_with(Workspace workspace, int64_t limit) {
  void* data = workspace.data;
  auto bytes = static_cast<size_t>(workspace.bytes);
  if (std::align(Plan::kWorkspaceAlignment, 1, data, bytes) == nullptr) return {};
  return {.workspace = static_cast<std::byte*>(data), .workspace_bytes = std::min(static_cast<int64_t>(bytes), limit)};
}

// Whether a failed tactic has left the output alone, which may also be an input, and the context usable.
bool may_step_down(const Error& error, const ApprovedPlan& approved) {
  return error.kind() == ErrorKind::kUnsupported ||
         (error.kind() == ErrorKind::kSystem && approved.launches().size() == 1);
}

}  // namespace

struct Prepared::State {
  State(Runner& owner, const Problem& problem, int64_t max_m)
      : runner(owner),
        device(owner.device().description()),
        cuda(as_cuda(owner.device())),
        name(problem.key().describe()),
        cache(owner.cache()),
        selector(problem, owner.target(), {cache.get(), owner.settings().backend}),
        chains(build_chains(owner, problem, selector, max_m, Loading::kLoad)),
        missed(chains.size()),
        reported(owner.reported_causes(name)) {}

  size_t chain_index(int64_t m) const {
    const auto below = [m](const Chain& chain) { return chain.range.m_max < m; };
    return static_cast<size_t>(std::partition_point(chains.begin(), chains.end(), below) - chains.begin());
  }

  bool takes_dense(const Tactic& tactic, int64_t m) const {
    ApprovedPlan approved;
    return static_cast<bool>(admit(tactic, planning_call(m, device), device, approved));
  }

  void count_miss(size_t index, int64_t m) {
    runner.counters().misses.fetch_add(1, std::memory_order_relaxed);
    if (missed[index].load(std::memory_order_relaxed) || missed[index].exchange(true)) return;
    // One warning for a problem, and none where a stale entry or an unread cache has had its own.
    const bool warns = cache && !chains[index].has_stale_entry && reported.is_new("a miss");
    runner.log(warns ? GEMMSMITH_LOG_WARNING : GEMMSMITH_LOG_INFO, "{} is not tuned for M={}", name, m);
  }

  void step_down(const Chain& chain, const Tactic& tactic, const FallbackReason& fallback, int64_t m) {
    const bool foreseen = fallback.cause == nullptr;
    const char* reason = foreseen ? chain.fallback_reason.c_str() : fallback.text.data();
    if (runner.settings().strict) {
      fail(ErrorKind::kNoTactic, "strict mode forbids falling back to {} for {} at M={}: {}", tactic.name(), name, m,
           reason);
    }
    if (reported.is_new(foreseen ? chain.fallback_cause : fallback.cause)) {
      runner.log(GEMMSMITH_LOG_WARNING, "{} falls back to {} at M={}: {}", name, tactic.name(), m, reason);
    }
  }

  void report_shortfall(const Tactic& tactic, const Verdict& shortfall, int64_t m) {
    if (runner.settings().strict) {
      fail(ErrorKind::kNoTactic, "strict mode forbids {} to add in another order for {} at M={}: {}", tactic.name(),
           name, m, shortfall);
    }
    if (reported.is_new(shortfall.cause())) {
      runner.log(GEMMSMITH_LOG_WARNING, "{} falls back to another order of summation at M={} in {}: {}", name, m,
                 tactic.name(), shortfall);
    }
  }

  void serve(const Chain& chain, const Call& call) {
    FallbackReason fallback;
    for (const Chain::Step& step : chain.steps) {
      const Tactic& tactic = *step.tactic;
      ApprovedPlan approved;
      if (const Verdict verdict = admit(tactic, call, device, approved); !verdict) {
        // The cost model's first choice is the first that takes this M at all.
        fallback.note(tactic, verdict, step.source == Source::kCache || takes_dense(tactic, call.m));
        continue;
      }
      const bool is_fallback = fallback.is_fallback || step.source == Source::kFallback;
      if (is_fallback) step_down(chain, tactic, fallback, call.m);
      const bool falls_short = !approved.shortfall();
      if (falls_short) report_shortfall(tactic, approved.shortfall(), call.m);
      try {
        tactic.execute(call, approved, runner.device());
      } catch (const Error& error) {
        if (!may_step_down(error, approved) || &step == &chain.steps.back()) throw;
        fallback.note(tactic, error);
        continue;
      }
      if (is_fallback || falls_short) runner.counters().fallbacks.fetch_add(1, std::memory_order_relaxed);
      if (step.source == Source::kCache && !falls_short) runner.counters().hits.fetch_add(1, std::memory_order_relaxed);
      return;
    }
    fail(ErrorKind::kNoTactic, "nothing can run {} at M={} with these operands and this workspace: {}", name, call.m,
         fallback.text.data());
  }

  Runner& runner;
  const DeviceDescription& device;
  const CudaDevice* cuda;
  std::string name;
  std::shared_ptr<const Cache> cache;
  Selector selector;  // owns the tactics
  std::vector<Chain> chains;
  std::vector<std::atomic<bool>> missed;  // beside the chains
  ReportedCauses& reported;
  GraphReferences graphs;
};

Prepared::Prepared(std::shared_ptr<Runner> runner, std::unique_ptr<Problem> problem, int64_t max_m)
    : runner_(std::move(runner)),
      problem_(std::move(problem)),
      fields_(problem_->fields()),
      max_m_(max_m),
      state_(std::make_unique<State>(*runner_, *problem_, max_m)) {
  release_retired();
  runner_->attach(*this);
}

Prepared::~Prepared() {
  runner_->detach(*this);
  const GraphReferences& graphs = state_->graphs;
  if (!graphs.any()) return;
  struct Parts {  // in the order of the members
    std::shared_ptr<Runner> runner;
    std::unique_ptr<Problem> problem;
    std::unique_ptr<State> state;
  };
  retire(std::make_shared<Parts>(Parts{std::move(runner_), std::move(problem_), std::move(state_)}), graphs);
}

Device& Prepared::device() const { return runner_->device(); }

Queue Prepared::queue(Stream stream) const {
  if (state_->cuda != nullptr) state_->graphs.add_if_capturing(state_->cuda->api(), stream);
  return runner_->queue(stream);
}

int64_t Prepared::workspace_bytes() const {
  int64_t bytes = 0;
  for (const Chain& chain : state_->chains) bytes = std::max(bytes, chain.workspace_bytes);
  if (!state_->device.is_host()) {
    const Size with_spare = Size(bytes) + problem_->spare_workspace_bytes(max_m_);
    bytes = std::min(with_spare.value(), state_->device.limits.workspace_bytes);
  }
  return bytes == 0 ? 0 : (Size(bytes) + Plan::kWorkspaceAlignment).value();  // room to align the caller's pointer
}

void Prepared::check_m(int64_t m) const {
  if (m < 0 || m > max_m_) bad_input("\"m\" is {}, but must be from 0 to the prepared \"max_m\" of {}", m, max_m_);
}

Prepared::Choice Prepared::choice(int64_t m) const {
  check_m(m);
  if (m == 0) bad_input("\"m\" is 0, which launches nothing and so has no tactic");
  const Chain& chain = state_->chains[state_->chain_index(m)];
  for (const Chain::Step& step : chain.steps) {
    if (state_->takes_dense(*step.tactic, m))
      return {*step.tactic, step.source, step.source == Source::kCache ? chain.tuned_us : 0};
  }
  fail(ErrorKind::kNoTactic, "nothing can run {} at M={}", state_->name, m);
}

std::vector<int64_t> Prepared::missed_m() const {
  std::vector<int64_t> missed;
  for (size_t index = 0; index < state_->chains.size(); ++index) {
    if (state_->missed[index]) missed.push_back(state_->chains[index].range.m_max);
  }
  return missed;
}

void Prepared::run(int64_t m, const void* operands, Workspace workspace, Stream stream) const {
  check_m(m);
  if (m == 0) return;
  State& state = *state_;
  Call call = call_with(workspace, state.device.limits.workspace_bytes);
  call.m = m;
  call.operands = operands;
  call.queue = queue(stream);

  std::optional<ContextScope> scope;
  if (state.cuda != nullptr) scope.emplace(state.cuda->api(), state.cuda->context());
  const size_t index = state.chain_index(m);
  if (!state.chains[index].has_entry) state.count_miss(index, m);
  state.serve(state.chains[index], call);
}

}  // namespace gs
