#include "runtime/cache/cache_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>

#include "runtime/cache/object_text.h"

namespace gs {
namespace {

// Six digits are more than any clock gives.
std::string time_text(double time_us) {
  return fmt::format("{:.6g}", std::isfinite(time_us) && time_us > 0 ? std::min(time_us, 1e300) : 0.0);
}

void add_unless_empty(ObjectText& object, std::string_view name, const std::string& text) {
  if (!text.empty()) object.add(name, text);
}

std::string rejection_text(const CachedRejection& rejection) {
  ObjectText object;
  object.add("cause", rejection.cause).add("count", rejection.count);
  add_unless_empty(object, "example", rejection.example);
  return object.add(rejection.unknown).text();
}

std::string failure_text(const CachedFailure& failure) {
  ObjectText object;
  object.add("tactic", failure.tactic).add("cause", failure.cause);
  add_unless_empty(object, "reason", failure.reason);
  return object.add(failure.unknown).text();
}

std::string use_text(const ProblemUse& use) {
  ObjectText object;
  add_unless_empty(object, "model", use.model);
  add_unless_empty(object, "name", use.name);
  if (use.count != 1) object.add("count", use.count);
  return object.add(use.unknown).text();
}

std::string rule_text(const TacticRule& rule) {
  ObjectText object;
  object.add("tactic", rule.tactic);
  if (rule.bucket.m_min != Bucket().m_min) object.add("m_min", rule.bucket.m_min);
  if (rule.bucket.m_max != Bucket().m_max) object.add("m_max", rule.bucket.m_max);
  return object.add(rule.unknown).text();
}

std::string entry_text(const CacheEntry& entry) {
  ObjectText object;
  object.add("m_min", entry.bucket.m_min).add("m_max", entry.bucket.m_max).add("tactic", entry.tactic);
  object.add("backend", entry.backend).add("fingerprint", entry.fingerprint);
  object.add_json("time_us", time_text(entry.time_us)).add_json("isolated_us", time_text(entry.isolated_us));
  object.add_json("floor_us", time_text(entry.floor_us));
  if (entry.cublaslt_us) object.add_json("cublaslt_us", time_text(*entry.cublaslt_us));
  object.add("candidates", entry.candidates);
  add_unless_empty(object, "search", entry.search);
  object.add("tuned_at", utc_text(entry.tuned_at));
  if (!entry.rejections.empty()) object.add_json("rejections", list_text(entry.rejections, rejection_text));
  if (!entry.failures.empty()) object.add_json("failures", list_text(entry.failures, failure_text));
  return object.add(entry.unknown).text();
}

std::string cached_problem_text(const CachedProblem* problem) {
  constexpr int kIndent = 3;
  ObjectText object;
  object.add("device", problem->key.device).add("sm_count", problem->key.sm_count).add(problem->unknown);
  object.new_line(kIndent).add_json("key", ObjectText().add(problem->key.problem).text());
  object.new_line(kIndent).add_json("problem", ObjectText().add(problem->fields).text());
  if (!problem->uses.empty()) object.new_line(kIndent).add_json("uses", list_text(problem->uses, use_text));
  if (!problem->pins.empty()) object.new_line(kIndent).add_json("pins", list_text(problem->pins, rule_text));
  if (!problem->bans.empty()) object.new_line(kIndent).add_json("bans", list_text(problem->bans, rule_text));
  return object.new_line(kIndent).add_json("entries", list_text(problem->entries, entry_text, kIndent + 2)).text();
}

}  // namespace

std::string cache_text(const Cache& cache) {
  ObjectText object;
  object.add("format", std::string(kCacheFormat)).add("version", kCacheVersion).add(cache.unknown());
  if (!cache.bans().empty()) object.new_line(1).add_json("bans", list_text(cache.bans(), rule_text));
  object.new_line(1).add_json("problems", list_text(cache.problems(), cached_problem_text, 2));
  return object.text() + "\n";
}

std::string utc_text(int64_t seconds_since_1970) {
  constexpr int64_t kEndOfYear9999 = 253402300799;
  const std::time_t seconds = std::clamp<int64_t>(seconds_since_1970, 0, kEndOfYear9999);
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", &parts)};
}

}  // namespace gs
