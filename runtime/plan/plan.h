#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/base/checked.h"
#include "runtime/plan/verdict.h"
#include "runtime/registry/kernel.h"

namespace gs {

struct Extent {
  Size x = 1;
  Size y = 1;
  Size z = 1;

  constexpr Size volume() const { return x * y * z; }
};

// One kernel launch, in 64 bits: only the gate narrows.
struct Launch {
  const Kernel* kernel = nullptr;
  Extent grid = {};  // in blocks
  Extent block = {};
  Extent cluster = {};
  Size shared_bytes = 0;        // dynamic
  bool may_start_early = true;  // beside the kernel before it, by dependent launch
};

// What a tactic would really do for one call.
class Plan {
 public:
  static constexpr size_t kMaxLaunches = 12;
  static constexpr int64_t kWorkspaceAlignment = 256;

  void add(const Launch& launch) { launches_.at(count_++) = launch; }
  std::span<const Launch> launches() const { return {launches_.data(), count_}; }

  void need_workspace(Size bytes) { workspace_bytes_ = bytes; }
  Size workspace_bytes() const { return workspace_bytes_; }

  // For a library whose launches the gate cannot see.
  void add_hidden_launches() { has_hidden_launches_ = true; }
  bool has_hidden_launches() const { return has_hidden_launches_; }

  // What the tactic lacks to run as it was tuned, as a refusal. It runs all the same, and that counts as a fallback.
  void note_shortfall(const Verdict& shortfall) { shortfall_ = shortfall; }
  const Verdict& shortfall() const { return shortfall_; }

 private:
  std::array<Launch, kMaxLaunches> launches_;
  size_t count_ = 0;
  Size workspace_bytes_ = 0;
  bool has_hidden_launches_ = false;
  Verdict shortfall_;
};

}  // namespace gs
