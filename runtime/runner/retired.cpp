#include "runtime/runner/retired.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "runtime/base/fork.h"

namespace gs {
namespace {

struct Retired {
  std::shared_ptr<void> parts;
  const GraphReferences* graphs;
};

// Under the fork-safe mutex. Never destroyed, since graphs may end later still.
std::vector<Retired>& all_retired() {
  static auto* const retired = new std::vector<Retired>;
  return *retired;
}

}  // namespace

void retire(std::shared_ptr<void> parts, const GraphReferences& graphs) {
  const std::lock_guard lock(fork_safe_mutex());
  all_retired().push_back({std::move(parts), &graphs});
}

void release_retired() {
  std::vector<Retired> unused;  // destroyed after the lock
  const std::lock_guard lock(fork_safe_mutex());
  std::vector<Retired>& all = all_retired();
  const auto first = std::partition(all.begin(), all.end(), [](const Retired& one) { return one.graphs->any(); });
  std::move(first, all.end(), std::back_inserter(unused));
  all.erase(first, all.end());
}

}  // namespace gs
