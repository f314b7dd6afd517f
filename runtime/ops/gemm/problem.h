#pragma once

#include <memory>

#include "runtime/ops/gemm/spec/spec.h"
#include "runtime/tactic/problem.h"

namespace gs {

class GemmProblem final : public Problem {
 public:
  explicit GemmProblem(const GemmSpec& spec) : spec_(spec) {}

  const GemmSpec& spec() const { return spec_; }

  Fields fields() const override;
  Fields key() const override;
  void check_m(int64_t m) const override;
  Work work(int64_t m) const override;
  int64_t spare_workspace_bytes(int64_t max_m) const override;
  Tactics tactics(const Target& target) const override;
  Tactics discover_tactics(Device& device, int64_t m) const override;
  std::unique_ptr<Tactic> tactic_named(const Target& target, std::string_view name) const override;
  std::unique_ptr<Problem> vendor_baseline() const override;
  std::unique_ptr<Fixture> fixture(Device& device, const FixtureRequest& request) const override;

 private:
  GemmSpec spec_;
};

Operation gemm_operation();

}  // namespace gs
