#include "tools/tuning/search/rejections.h"

#include <algorithm>

namespace gs {

CachedRejection* Rejections::find(const std::string& cause) {
  const auto known =
      std::find_if(causes_.begin(), causes_.end(), [&](const CachedRejection& other) { return other.cause == cause; });
  return known == causes_.end() ? nullptr : &*known;
}

void Rejections::add(const Verdict& refusal) {
  std::string cause = refusal.cause();
  for (size_t open = 0; (open = cause.find('{', open)) != std::string::npos;) {
    cause.replace(open, cause.find('}', open) - open + 1, "#");
  }
  add({.cause = cause, .count = 1, .example = find(cause) == nullptr ? refusal.reason() : ""});
}

void Rejections::add(const CachedRejection& rejection) {
  if (CachedRejection* known = find(rejection.cause)) {
    known->count += rejection.count;
  } else {
    causes_.push_back(rejection);
  }
}

std::vector<CachedRejection> Rejections::by_cause() const {
  std::vector<CachedRejection> sorted = causes_;
  std::stable_sort(sorted.begin(), sorted.end(), [](const auto& a, const auto& b) { return a.count > b.count; });
  return sorted;
}

}  // namespace gs
