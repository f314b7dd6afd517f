#pragma once

#include <memory>
#include <utility>

#include "kernels/args/permute.h"
#include "runtime/ops/permute/problem.h"

namespace gs {

// What every backend's tactics have: the route table in the device's memory, made once for all of a problem's.
class PermuteTactic : public Tactic {
 public:
  PermuteTactic(Identity identity, const PermuteProblem& problem, std::shared_ptr<Memory> table)
      : Tactic(std::move(identity)), problem_(problem), table_(std::move(table)) {}

  void prepare(Device& device, int64_t m_min, int64_t m_max) override;

 protected:
  const PermuteProblem& problem() const { return problem_; }
  PermuteArgs arguments(const Call& call) const;

 private:
  const PermuteProblem& problem_;
  std::shared_ptr<Memory> table_;
};

Tactics gpu_permute_tactics(const PermuteProblem& problem, const Target& target);
Tactics host_permute_tactics(const PermuteProblem& problem, const Target& target);

}  // namespace gs
