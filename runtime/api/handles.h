// What the public opaque types hold.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "runtime/runner/prepared.h"
#include "runtime/runner/runner.h"

struct gemmsmith_runner {
  struct Shared {
    std::shared_ptr<const gs::Cache> cache;  // that it was prepared from
    std::weak_ptr<const gs::Prepared> prepared;
  };

  std::shared_ptr<gs::Runner> runner;
  std::map<std::string, Shared> shared = {};  // by fields and max_m; under the fork-safe mutex
};

struct gemmsmith_op {
  std::shared_ptr<const gs::Prepared> prepared;
};
