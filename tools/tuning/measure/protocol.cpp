#include "tools/tuning/measure/protocol.h"

#include <nlohmann/json.hpp>

#include "runtime/base/json.h"

namespace gs {
namespace {

// A path need not be UTF-8, so it travels as numbers.
using PathBytes = std::vector<int>;

template <class Enum>
Enum enum_from(const Json& number) {
  return static_cast<Enum>(number.get<int>());
}

}  // namespace

std::string encode(const DeviceRequest& request) {
  const std::string path = request.registry.value_or("");
  return json_text(Json::array({request.name, request.limits, PathBytes(path.begin(), path.end())}));
}

DeviceRequest decode_device_request(std::string_view line) {
  const Json json = Json::parse(line);
  DeviceRequest request{.name = json.at(0), .limits = json.at(1)};
  if (const PathBytes path = json.at(2); !path.empty()) request.registry = std::string(path.begin(), path.end());
  return request;
}

std::string encode(const WorkerRequest& request) {
  Json refs = Json::array();
  for (const TacticRef& ref : request.refs) {
    refs.push_back(Json::array({ref.tactic, ref.side}));
  }
  return json_text(Json::array({request.action, json_from_fields(request.problem), request.m, request.side,
                                std::move(refs), request.verify_level, request.timing_level}));
}

WorkerRequest decode_request(std::string_view line) {
  const Json json = Json::parse(line);
  WorkerRequest request{.action = enum_from<WorkerRequest::Action>(json.at(0)),
                        .problem = fields_from_json(json.at(1)),
                        .m = json.at(2),
                        .side = enum_from<Side>(json.at(3)),
                        .verify_level = enum_from<VerifyLevel>(json.at(5)),
                        .timing_level = enum_from<TimingLevel>(json.at(6))};
  for (const Json& ref : json.at(4)) {
    request.refs.push_back({.tactic = ref.at(0), .side = enum_from<Side>(ref.at(1))});
  }
  return request;
}

std::string encode(const WorkerReply& reply) {
  const Trial& trial = reply.trial;
  return json_text(Json::array({reply.kind, reply.position, reply.text, reply.allowance_s, reply.discovered,
                                reply.error, trial.outcome, trial.reason, trial.timing.time_us,
                                trial.timing.isolated_us, trial.timing.noise, reply.spent}));
}

WorkerReply decode_reply(std::string_view line) {
  const Json json = Json::parse(line);
  return {.kind = enum_from<WorkerReply::Kind>(json.at(0)),
          .position = json.at(1),
          .text = json.at(2),
          .allowance_s = json.at(3),
          .trial = {.tactic = {},
                    .outcome = enum_from<Outcome>(json.at(6)),
                    .reason = json.at(7),
                    .timing = {json.at(8), json.at(9), json.at(10)}},
          .discovered = json.at(4),
          .spent = json.at(11),
          .error = enum_from<ErrorKind>(json.at(5))};
}

}  // namespace gs
