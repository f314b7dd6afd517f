#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "tools/tuning/search/candidates.h"

namespace gs {

// Decides what to try next. The cost model is rough, so it only sets the order until measurements correct it: a
// candidate is expected to do about as well as the best measured one that most resembles it, and the benefit of the
// doubt goes to kernels and geometries that have not been tried.
class Shortlist {
 public:
  explicit Shortlist(std::vector<Candidate> candidates);

  bool exhausted() const { return untried_ == 0; }

  // The best time so far, or else the best estimate.
  double best_us() const;

  // Null if there is no untried candidate of that name.
  const Candidate* take(std::string_view tactic);

  // Up to `count` of the most promising, spread over kernels. It leaves out those expected to take more than
  // `reach` times as long as the best.
  std::vector<const Candidate*> take_best(size_t count, double reach);

  void record(const Candidate& candidate, double time_us);

 private:
  // What is known of the candidates that share a kernel, or a geometry.
  struct Group {
    std::optional<double> best_us;
    double its_estimate_us = 0;
    int taken = 0;
    int in_this_wave = 0;

    void record(const Candidate& candidate, double time_us);
  };
  struct Membership {
    size_t kernel;
    size_t geometry;
    bool taken = false;
  };

  double expected_us(size_t position) const;
  double crowding(size_t position) const;
  const Candidate* take_at(size_t position);

  std::vector<Candidate> candidates_;
  std::vector<Membership> memberships_;  // beside them
  std::vector<Group> kernels_;
  std::vector<Group> geometries_;
  Group all_;
  size_t untried_;
};

}  // namespace gs
