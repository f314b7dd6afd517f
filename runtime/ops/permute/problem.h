#pragma once

#include <memory>
#include <mutex>

#include "runtime/ops/permute/spec.h"
#include "runtime/tactic/problem.h"

namespace gs {

// Its operands are PermuteOperands.
class PermuteProblem final : public Problem {
 public:
  // With sample routes, made only when they are needed: planning works at sizes that no memory holds.
  explicit PermuteProblem(const PermuteSpec& spec);
  PermuteProblem(const PermuteSpec& spec, Routes forward);

  const PermuteSpec& spec() const { return spec_; }
  int64_t granule() const { return granule_; }
  int64_t granule_bytes() const { return granule_ * spec_.element_bytes(); }
  int64_t row_bytes() const { return columns_ * spec_.element_bytes(); }  // of all destinations

  // In the direction that it runs.
  const Routes& routes() const;

  Fields fields() const override;
  Fields key() const override;
  void check_m(int64_t m) const override;
  Work work(int64_t m) const override;
  Tactics tactics(const Target& target) const override;
  std::unique_ptr<Fixture> fixture(Device& device, const FixtureRequest& request) const override;

 private:
  void adopt(Routes forward) const;

  PermuteSpec spec_;
  int64_t columns_;
  int64_t granule_;
  mutable std::once_flag has_routes_;
  mutable Routes routes_;
};

Operation permute_operation();

}  // namespace gs
