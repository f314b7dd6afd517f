#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/runner/selection.h"
#include "runtime/tactic/problem.h"

namespace gs {

class Runner;

// The caller's scratch memory, at any alignment.
struct Workspace {
  void* data = nullptr;
  int64_t bytes = 0;
};

// A problem with its tactics chosen and loaded for every M up to a maximum. Safe from many threads.
class Prepared {
 public:
  struct Choice {
    const Tactic& tactic;
    Source source;
    double tuned_us;  // 0 unless it is the cached tactic
  };

  Prepared(std::shared_ptr<Runner> runner, std::unique_ptr<Problem> problem, int64_t max_m);
  ~Prepared();
  Prepared(const Prepared&) = delete;
  Prepared& operator=(const Prepared&) = delete;

  const Problem& problem() const { return *problem_; }
  const Fields& fields() const { return fields_; }  // the problem's, in a copy that can still be read at exit
  Device& device() const;
  int64_t max_m() const { return max_m_; }

  // For launches beside `run`, such as packing: it carries the runner's overlap switch. A graph that is being captured
  // on the stream keeps the kernels and their memory from then on, past this object's end.
  Queue queue(Stream stream) const;

  // Enough for every M and every step of fallback.
  int64_t workspace_bytes() const;

  // Throws bad input unless 0 <= m <= max_m. Call it before arithmetic on `m`; at 0, return before checking pointers.
  void check_m(int64_t m) const;

  // What serves dense, aligned operands at this M, from 1 to max_m.
  Choice choice(int64_t m) const;

  // One M of each range that was run without a cache entry.
  std::vector<int64_t> missed_m() const;

  // `operands` becomes Call::operands. Does nothing at M = 0. Allocates only to throw.
  void run(int64_t m, const void* operands, Workspace workspace, Stream stream) const;

 private:
  struct State;

  std::shared_ptr<Runner> runner_;
  std::unique_ptr<Problem> problem_;
  Fields fields_;
  int64_t max_m_;
  std::unique_ptr<State> state_;
};

}  // namespace gs
