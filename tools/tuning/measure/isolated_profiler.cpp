#include "tools/tuning/measure/isolated_profiler.h"

#include <utility>

#include "runtime/base/error.h"

namespace gs {
namespace {

constexpr double kStartUpAllowanceS = 300;

// Each death costs a CUDA start-up, and a kernel can have a hundred tactics.
constexpr int kMostDeathsPerKernel = 3;

}  // namespace

IsolatedProfiler::IsolatedProfiler(DeviceRequest device, double timeout_s)
    : device_(std::move(device)), timeout_s_(timeout_s) {
  start_worker();
}

IsolatedProfiler::~IsolatedProfiler() {
  if (worker_ && state_ == State::kIdle) worker_->wait_for_exit();
}

void IsolatedProfiler::start_worker() {
  worker_ = std::make_unique<WorkerProcess>();
  worker_->channel().send(encode(device_));
  state_ = State::kStarting;
}

void IsolatedProfiler::wait_until_ready() {
  try {
    if (!worker_) start_worker();
    if (state_ != State::kStarting) return;
    const Elapsed elapsed;
    collect_replies();
    spent_[static_cast<size_t>(Activity::kStartUp)] += elapsed.seconds();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kSystem) throw;
    throw Error(ErrorKind::kDeviceLost, error.what());
  }
}

std::vector<std::string> IsolatedProfiler::discover(const Case& where, Side side) {
  return exchange({.action = WorkerRequest::kDiscover, .problem = where.problem.fields(), .m = where.m, .side = side})
      .discovered;
}

std::vector<Trial> IsolatedProfiler::verify(const Case& where, const std::vector<TacticRef>& refs,
                                            VerifyLevel verify_level) {
  return run_all(
      {.action = WorkerRequest::kVerify, .problem = where.problem.fields(), .m = where.m, .verify_level = verify_level},
      refs);
}

std::vector<Trial> IsolatedProfiler::time(const Case& where, const std::vector<TacticRef>& refs,
                                          TimingLevel timing_level) {
  return run_all(
      {.action = WorkerRequest::kTime, .problem = where.problem.fields(), .m = where.m, .timing_level = timing_level},
      refs);
}

std::optional<Trial> IsolatedProfiler::skip_if_quarantined(const TacticRef& ref) {
  const auto deaths = workers_killed_.find(ref.kernel);
  if (deaths == workers_killed_.end() || deaths->second < kMostDeathsPerKernel) return std::nullopt;
  return Trial{.tactic = {},
               .outcome = Outcome::kSkipped,
               .reason = fmt::format("{} has trapped or hung {} times already", ref.kernel, deaths->second)};
}

std::vector<Trial> IsolatedProfiler::run_all(WorkerRequest request, const std::vector<TacticRef>& refs) {
  std::vector<std::optional<Trial>> settled(refs.size());
  while (true) {
    std::vector<size_t> pending;
    request.refs.clear();
    for (size_t i = 0; i < refs.size(); ++i) {
      if (!settled[i]) settled[i] = skip_if_quarantined(refs[i]);
      if (settled[i]) continue;
      pending.push_back(i);
      request.refs.push_back(refs[i]);
    }
    if (pending.empty()) break;
    for (auto& [position, trial] : exchange(request).trials) {
      const size_t i = pending.at(position);
      const bool ended_worker = trial.outcome == Outcome::kTrapped || trial.outcome == Outcome::kTimedOut;
      if (ended_worker && !refs[i].kernel.empty()) ++workers_killed_[refs[i].kernel];
      settled[i] = std::move(trial);
    }
  }
  std::vector<Trial> trials;
  for (size_t i = 0; i < refs.size(); ++i) {
    Trial& trial = trials.emplace_back(std::move(settled[i]).value());
    trial.tactic = refs[i].tactic;
    trial.m = request.m;
  }
  return trials;
}

IsolatedProfiler::Replies IsolatedProfiler::exchange(const WorkerRequest& request) {
  wait_until_ready();
  state_ = State::kBusy;
  worker_->channel().send(encode(request));
  return collect_replies();
}

IsolatedProfiler::Replies IsolatedProfiler::collect_replies() {
  const WorkerReply between_steps = {.text = state_ == State::kStarting ? "opening the device" : "setting up",
                                     .allowance_s = kStartUpAllowanceS};
  WorkerReply step = between_steps;
  Replies replies;
  while (true) {
    std::optional<WorkerReply> reply;
    if (const auto line = worker_->channel().receive(timeout_s_ + step.allowance_s)) reply = decode_reply(*line);
    if (!reply || reply->kind == WorkerReply::kError) {
      replies.trials[static_cast<size_t>(step.position)] = end_worker(step, reply);
      return replies;
    }
    if (reply->kind == WorkerReply::kDone) {
      state_ = State::kIdle;
      for (size_t i = 0; i < spent_.size(); ++i) spent_[i] += reply->spent[i];
      replies.discovered = std::move(reply->discovered);
      return replies;
    }
    if (reply->kind == WorkerReply::kTrial) {
      replies.trials[static_cast<size_t>(reply->position)] = std::move(reply->trial);
      step = between_steps;
    } else {
      step = std::move(*reply);
    }
  }
}

// Gives the trial of the tactic whose step it was, and throws if it was no tactic's.
Trial IsolatedProfiler::end_worker(const WorkerReply& step, const std::optional<WorkerReply>& error_reply) {
  const std::unique_ptr<WorkerProcess> worker = std::move(worker_);
  Trial trial = {.tactic = {}, .outcome = Outcome::kTrapped};
  if (error_reply) {
    trial.reason = error_reply->text;
  } else if (worker->channel().peer_is_gone()) {
    trial.reason = "the worker " + worker->wait_for_exit();
  } else {
    trial.outcome = Outcome::kTimedOut;
    trial.reason = fmt::format("no answer within {:.1f} s (see --timeout)", timeout_s_ + step.allowance_s);
  }
  const bool is_plain_error = error_reply && error_reply->error != ErrorKind::kDeviceLost;
  if (is_plain_error && state_ == State::kStarting) throw Error(error_reply->error, trial.reason);
  trial.reason = fmt::format("while {}: {}", step.text, trial.reason);
  if (step.position == WorkerReply::kNoTactic) throw Error(ErrorKind::kSystem, trial.reason);
  return trial;
}

}  // namespace gs
