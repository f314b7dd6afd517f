#pragma once

#include <optional>

#include "runtime/cache/cache.h"
#include "tools/options/command.h"

namespace gs {

// --cache, for commands that show or time what the runner would choose with it.
class CacheOption {
 public:
  // Like the runner, it warns of a damaged cache and goes on without. A file that is not there is bad input.
  CacheOption(const Arguments& arguments, const DeviceDescription& device);

  const Cache* get() const { return cache_ ? &*cache_ : nullptr; }

 private:
  std::optional<Cache> cache_;
};

void note_foreign_entries(const Cache& cache, const DeviceDescription& device);

}  // namespace gs
