#include "runtime/cache/cache_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <ctime>
#include <nlohmann/json.hpp>

#include "runtime/base/json.h"

namespace gs {
namespace {

// Six digits are more than any clock gives.
double stored_time(double time_us) {
  if (!std::isfinite(time_us) || time_us <= 0) return 0;
  const std::string digits = fmt::format("{:.6g}", std::min(time_us, 1e300));
  std::from_chars(digits.data(), digits.data() + digits.size(), time_us);
  return time_us;
}

void set_unless_empty(Json& object, const char* name, const std::string& text) {
  if (!text.empty()) object[name] = text;
}

template <class Items, class ToJson>
Json json_list(const Items& items, ToJson to_json) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(to_json(item));
  return list;
}

template <class Items, class ToJson>
void set_unless_empty(Json& object, const char* name, const Items& items, ToJson to_json) {
  if (!items.empty()) object[name] = json_list(items, to_json);
}

Json with_unknown(Json object, const UnknownMembers& members) {
  for (const auto& [name, text] : members) object.get_ref<Json::object_t&>().emplace_back(name, parse_json(text, name));
  return object;
}

Json rejection_json(const CachedRejection& rejection) {
  Json object = {{"cause", rejection.cause}, {"count", rejection.count}};
  set_unless_empty(object, "example", rejection.example);
  return with_unknown(std::move(object), rejection.unknown);
}

Json failure_json(const CachedFailure& failure) {
  Json object = {{"tactic", failure.tactic}, {"cause", failure.cause}};
  set_unless_empty(object, "reason", failure.reason);
  return with_unknown(std::move(object), failure.unknown);
}

Json use_json(const ProblemUse& use) {
  Json object = Json::object();
  set_unless_empty(object, "model", use.model);
  set_unless_empty(object, "name", use.name);
  if (use.count != 1) object["count"] = use.count;
  return with_unknown(std::move(object), use.unknown);
}

Json rule_json(const TacticRule& rule) {
  Json object = {{"tactic", rule.tactic}};
  if (rule.bucket.m_min != Bucket().m_min) object["m_min"] = rule.bucket.m_min;
  if (rule.bucket.m_max != Bucket().m_max) object["m_max"] = rule.bucket.m_max;
  return with_unknown(std::move(object), rule.unknown);
}

Json entry_json(const CacheEntry& entry) {
  Json object;
  object["m_min"] = entry.bucket.m_min;
  object["m_max"] = entry.bucket.m_max;
  object["tactic"] = entry.tactic;
  object["backend"] = entry.backend;
  object["fingerprint"] = entry.fingerprint;
  object["time_us"] = stored_time(entry.time_us);
  object["isolated_us"] = stored_time(entry.isolated_us);
  object["floor_us"] = stored_time(entry.floor_us);
  if (entry.cublaslt_us) object["cublaslt_us"] = stored_time(*entry.cublaslt_us);
  object["candidates"] = entry.candidates;
  set_unless_empty(object, "search", entry.search);
  object["tuned_at"] = utc_text(entry.tuned_at);
  set_unless_empty(object, "rejections", entry.rejections, rejection_json);
  set_unless_empty(object, "failures", entry.failures, failure_json);
  return with_unknown(std::move(object), entry.unknown);
}

Json cached_problem_json(const CachedProblem* problem) {
  Json object = with_unknown({{"device", problem->key.device}, {"sm_count", problem->key.sm_count}}, problem->unknown);
  object["key"] = json_from_fields(problem->key.problem);
  object["problem"] = json_from_fields(problem->fields);
  set_unless_empty(object, "uses", problem->uses, use_json);
  set_unless_empty(object, "pins", problem->pins, rule_json);
  set_unless_empty(object, "bans", problem->bans, rule_json);
  object["entries"] = json_list(problem->entries, entry_json);
  return object;
}

Json cache_json(const Cache& cache) {
  Json object = {{"format", kCacheFormat}, {"version", kCacheVersion}};
  set_unless_empty(object, "journal", cache.journal_id());
  object = with_unknown(std::move(object), cache.unknown());
  set_unless_empty(object, "bans", cache.bans(), rule_json);
  object["problems"] = json_list(cache.problems(), cached_problem_json);
  return object;
}

}  // namespace

std::string cache_text(const Cache& cache) {
  constexpr int kLevelOfEntries = 4;
  return json_rows_text(cache_json(cache), kLevelOfEntries);
}

std::string cache_line(const Cache& cache) { return json_text(cache_json(cache)) + '\n'; }

std::string utc_text(int64_t seconds_since_1970) {
  constexpr int64_t kEndOfYear9999 = 253402300799;
  const std::time_t seconds = std::clamp<int64_t>(seconds_since_1970, 0, kEndOfYear9999);
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", &parts)};
}

}  // namespace gs
