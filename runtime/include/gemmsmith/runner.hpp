// The C++ face of runner.h: ownership, exceptions and designated initialisers. Each operation's header adds its own
// problem struct, whose `Op` type Runner::prepare returns.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "gemmsmith/runner.h"

namespace gemmsmith {

using Stream = gemmsmith_stream;

enum class Format { automatic, bf16, fp16, fp32, fp8, fp8_row, fp8_block, nvfp4, mxfp4, int4, int8, int8_group, mxfp8 };
enum class ScaleLayout { linear, tiled_8x4, tiled_128x4 };
enum class Source { cache, model, fallback };

class Error : public std::runtime_error {
 public:
  Error(gemmsmith_status status, const char* message) : std::runtime_error(message), status_(status) {}
  gemmsmith_status status() const { return status_; }

 private:
  gemmsmith_status status_;
};

namespace detail {

inline void check(gemmsmith_status status) {
  if (status != GEMMSMITH_OK) throw Error(status, gemmsmith_last_error());
}

// A C struct, zeroed and with its size set.
template <class Struct>
Struct sized() {
  Struct value{};
  value.struct_size = sizeof value;
  return value;
}

}  // namespace detail

struct Workspace {
  void* data = nullptr;
  size_t bytes = 0;
};

struct Choice {
  std::string_view tactic;  // both live as long as the operation
  std::string_view backend;
  Source source;
  double tuned_us = 0;
  double estimate_us = 0;
};

// What every prepared operation has.
class Op {
 public:
  explicit Op(gemmsmith_op* owned) : op_(owned, gemmsmith_op_destroy) {}

  size_t workspace_bytes() const {
    size_t bytes = 0;
    detail::check(gemmsmith_op_workspace_bytes(get(), &bytes));
    return bytes;
  }

  Choice choice(int64_t m) const {
    auto found = detail::sized<gemmsmith_choice>();
    detail::check(gemmsmith_op_choice(get(), m, &found));
    return {found.tactic, found.backend, static_cast<Source>(found.source), found.tuned_us, found.estimate_us};
  }

  gemmsmith_op* get() const { return op_.get(); }

 private:
  std::unique_ptr<gemmsmith_op, void (*)(gemmsmith_op*)> op_;
};

// As gemmsmith_runner_options; an empty string is the default.
struct RunnerOptions {
  std::string device = {};
  std::string cache = {};
  std::string registry = {};
  std::string backend = {};
  std::string limits = {};
  std::string misses = {};
  gemmsmith_log_callback log = nullptr;
  void* log_context = nullptr;
  bool strict = false;
  bool overlap = true;
  std::string log_level = {};
};

// As gemmsmith_tune_options.
struct TuneOptions {
  std::vector<int64_t> m = {};
  double budget_seconds = 0;
  std::string program = {};
  int (*should_stop)(void* context) = nullptr;
  void* stop_context = nullptr;
};

struct Support {
  bool supported = false;
  std::string reason;

  explicit operator bool() const { return supported; }
};

class Runner {
 public:
  explicit Runner(const RunnerOptions& options = {}) : runner_(create(options), gemmsmith_runner_destroy) {}

  template <class Problem>
  typename Problem::Op prepare(const Problem& problem) const {
    gemmsmith_op* op = nullptr;
    detail::check(problem.prepare(get(), &op));
    return typename Problem::Op(op);
  }

  // Whether `prepare` would accept the problem, and why not. Loads nothing.
  template <class Problem>
  Support supports(const Problem& problem) const {
    if (problem.supported(get()) == GEMMSMITH_OK) return {true, {}};
    return {false, gemmsmith_last_error()};
  }

  gemmsmith_counters counters() const {
    auto counters = detail::sized<gemmsmith_counters>();
    detail::check(gemmsmith_runner_counters(get(), &counters));
    return counters;
  }

  // Tunes the living operations' problems into the cache. Prepare them again to use the result.
  void tune(const TuneOptions& options = {}) {
    auto given = detail::sized<gemmsmith_tune_options>();
    given.m = options.m.data();
    given.m_count = options.m.size();
    given.budget_seconds = options.budget_seconds;
    given.program = options.program.c_str();
    given.should_stop = options.should_stop;
    given.stop_context = options.stop_context;
    detail::check(gemmsmith_runner_tune(get(), &given));
  }

  void save_misses() const { detail::check(gemmsmith_runner_save_misses(get())); }

  gemmsmith_runner* get() const { return runner_.get(); }

 private:
  static gemmsmith_runner* create(const RunnerOptions& options) {
    auto given = detail::sized<gemmsmith_runner_options>();
    given.device = options.device.c_str();
    given.cache = options.cache.c_str();
    given.registry = options.registry.c_str();
    given.backend = options.backend.c_str();
    given.limits = options.limits.c_str();
    given.misses = options.misses.c_str();
    given.log = options.log;
    given.log_context = options.log_context;
    given.log_level = options.log_level.c_str();
    given.strict = options.strict ? 1 : 0;
    given.no_overlap = options.overlap ? 0 : 1;
    gemmsmith_runner* runner = nullptr;
    detail::check(gemmsmith_runner_create(&given, &runner));
    return runner;
  }

  std::unique_ptr<gemmsmith_runner, void (*)(gemmsmith_runner*)> runner_;
};

}  // namespace gemmsmith
