#pragma once

#include <memory>

#include "runtime/ops/moe/spec/specs.h"
#include "runtime/tactic/problem.h"

namespace gs {

class GroupedProblem final : public Problem {
 public:
  explicit GroupedProblem(const GroupedSpec& spec) : spec_(spec) {}

  const GroupedSpec& spec() const { return spec_; }

  Fields fields() const override;
  Fields key() const override;
  Fields traffic() const override;
  void check_m(int64_t m) const override;
  Work work(int64_t m) const override;
  int64_t spare_workspace_bytes(int64_t max_m) const override;
  Tactics tactics(const Target& target) const override;
  std::unique_ptr<Fixture> fixture(Device& device, const FixtureRequest& request) const override;

 private:
  GroupedSpec spec_;
};

class MoeProblem final : public Problem {
 public:
  explicit MoeProblem(const MoeSpec& spec) : spec_(spec) {}

  const MoeSpec& spec() const { return spec_; }

  Fields fields() const override;
  Fields key() const override;
  Fields traffic() const override;
  void check_m(int64_t m) const override;
  Work work(int64_t m) const override;
  int64_t spare_workspace_bytes(int64_t max_m) const override;
  Tactics tactics(const Target& target) const override;
  std::unique_ptr<Fixture> fixture(Device& device, const FixtureRequest& request) const override;

 private:
  MoeSpec spec_;
};

Operation grouped_operation();
Operation moe_operation();

}  // namespace gs
