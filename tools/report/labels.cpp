#include "tools/report/labels.h"

#include <fmt/core.h>

#include <set>

#include "runtime/base/text.h"

namespace gs {

std::string bucket_text(const Bucket& bucket) {
  if (bucket == Bucket()) return "all";
  if (bucket.m_min == bucket.m_max) return std::to_string(bucket.m_min);
  if (bucket.m_max == Bucket().m_max) return fmt::format("{} and up", bucket.m_min);
  return fmt::format("{}-{}", bucket.m_min, bucket.m_max);
}

std::string device_text(const CacheKey& key) {
  return fmt::format("{}, {} {}{}", key.device, key.sm_count, key.device == "CPU" ? "thread" : "SM",
                     key.sm_count == 1 ? "" : "s");
}

std::string names_text(const CachedProblem& problem) {
  constexpr size_t kMostNames = 4;
  std::set<std::string_view> names;
  for (const ProblemUse& use : problem.uses) {
    if (use.name.empty() || names.contains(use.name)) continue;
    if (names.size() == kMostNames) return join(names, ", ") + ", ...";
    names.insert(use.name);
  }
  return join(names, ", ");
}

}  // namespace gs
