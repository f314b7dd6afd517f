#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/device/open.h"
#include "tools/tuning/measure/profiler.h"
#include "tools/tuning/measure/protocol.h"
#include "tools/tuning/measure/worker_process.h"

namespace gs {

// Runs everything in one worker process. When a tactic kills it or outstays its time, that tactic gets the
// blame and the rest go on in a new worker.
class IsolatedProfiler final : public Profiler {
 public:
  // Starts the worker without waiting for it. `timeout_s` is added to a generous multiple of each expected time.
  IsolatedProfiler(DeviceRequest device, double timeout_s);
  ~IsolatedProfiler() override;
  IsolatedProfiler(const IsolatedProfiler&) = delete;
  IsolatedProfiler& operator=(const IsolatedProfiler&) = delete;

  // Throws if the worker cannot open the device.
  void wait_until_ready();

  // Nothing is counted as Activity::kOther.
  const SecondsSpent& spent() const { return spent_; }

  std::vector<std::string> discover(const Case& where, Side side) override;
  std::vector<Trial> verify(const Case& where, const std::vector<TacticRef>& refs, VerifyLevel verify_level) override;
  std::vector<Trial> time(const Case& where, const std::vector<TacticRef>& refs, TimingLevel timing_level) override;

 private:
  enum class State { kStarting, kIdle, kBusy };

  struct Replies {
    std::map<size_t, Trial> trials;  // by position in the request
    std::vector<std::string> discovered;
  };

  void start_worker();
  std::vector<Trial> run_all(WorkerRequest request, const std::vector<TacticRef>& refs);
  Replies exchange(const WorkerRequest& request);
  Replies collect_replies();
  Trial end_worker(const WorkerReply& step, const std::optional<WorkerReply>& error_reply);
  std::optional<Trial> skip_if_quarantined(const TacticRef& ref);

  DeviceRequest device_;
  double timeout_s_;
  std::unique_ptr<WorkerProcess> worker_;
  SecondsSpent spent_ = {};
  State state_ = State::kStarting;
  std::map<std::string, int> workers_killed_;  // by kernel
};

}  // namespace gs
