// The messages between a command and its worker, one line each. Both run the same program, so they have no version.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/error.h"
#include "runtime/base/fields.h"
#include "runtime/device/open.h"
#include "tools/tuning/measure/activity_timer.h"
#include "tools/tuning/measure/profiler.h"

namespace gs {

// The first message is a DeviceRequest; all later ones are these.
struct WorkerRequest {
  enum Action { kDiscover, kVerify, kTime };

  Action action = kDiscover;
  Fields problem = {};
  int64_t m = 0;
  Side side = Side::kSubject;        // kDiscover
  std::vector<TacticRef> refs = {};  // kVerify and kTime
  VerifyLevel verify_level = VerifyLevel::kRepeated;
  TimingLevel timing_level = TimingLevel::kScreen;
};

struct WorkerReply {
  enum Kind {
    kStep,   // sent before the work, so that a death or a silence can be put down to it
    kTrial,  // a tactic's result
    kDone,   // the request's last reply
    kError,  // the worker's last reply
  };
  static constexpr int64_t kNoTactic = -1;

  Kind kind = kDone;
  int64_t position = kNoTactic;  // in the request's `refs`
  std::string text = {};         // kStep: completes "while ..."; kError: the message
  double allowance_s = 0;        // kStep: on top of the user's timeout
  Trial trial = {};
  std::vector<std::string> discovered = {};  // kDone
  SecondsSpent spent = {};                   // kDone
  ErrorKind error = ErrorKind::kInternal;
};

std::string encode(const DeviceRequest& request);
std::string encode(const WorkerRequest& request);
std::string encode(const WorkerReply& reply);

DeviceRequest decode_device_request(std::string_view line);
WorkerRequest decode_request(std::string_view line);
WorkerReply decode_reply(std::string_view line);

}  // namespace gs
