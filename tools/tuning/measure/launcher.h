#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tools/tuning/measure/testbed.h"

namespace gs {

// A tactic on a fixture's operands, with a private workspace between guard bands and no larger than it asked for.
class Launcher {
 public:
  // Loads the tactic. Like `launch`, it throws unsupported if the gate or the tactic declines these operands.
  Launcher(Testbed& testbed, Tactic& tactic, const Fixture& fixture);

  void launch(int copy, bool overlap) const;

  // Whether `overlap` makes any difference.
  bool can_overlap() const { return can_overlap_; }

  void poison_workspace(uint8_t byte);

  // Waits. Says where a guard band has changed since the last poisoning, if it has.
  std::optional<std::string> find_overrun() const;

 private:
  ApprovedPlan approve(const Call& call) const;

  Device& device_;
  const Tactic& tactic_;
  const Fixture& fixture_;
  Call call_;
  Memory guarded_workspace_;
  uint8_t poison_ = 0;
  bool can_overlap_ = false;
};

}  // namespace gs
