// Real operations behind a runner, with their own fixtures to check the results.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/runner/prepared.h"
#include "runtime/runner/runner.h"
#include "tests/support/test.h"

namespace gs::test {

// Unlike `empty()`, this shows the text when it fails.
inline auto is_nothing() { return Catch::Matchers::Equals(std::string()); }

// From "name=value" pairs, separated by spaces.
Fields fields_of(const std::string& text);

// Small problems, at least one for each row of the table of operations.
std::vector<Fields> one_of_each_operation();

std::shared_ptr<Runner> runner_on(const std::string& device, RunnerSettings settings = {});

// A stream that waits for no other; null on the host.
std::shared_ptr<void> new_stream(Device& device);

// Captures `work` on the stream, in the mode that forbids the most, and returns what replays it.
std::function<void()> captured(Device& device, Stream stream, const std::function<void()>& work);

// One call's operands, with a stream and a dirty workspace of its own.
class Served {
 public:
  Served(std::shared_ptr<const Prepared> prepared, int64_t m);
  Served(const std::shared_ptr<Runner>& runner, const Fields& fields, int64_t m);

  void run() const { prepared_->run(m_, fixture_->operands(0), workspace(), stream()); }
  void poison() const { fixture_->poison(stream()); }

  // Waits. Empty if every element is right.
  std::string mismatch() const { return fixture_->find_mismatch(stream()).value_or(""); }

  const Prepared& prepared() const { return *prepared_; }
  const void* operands() const { return fixture_->operands(0); }
  Workspace workspace() const { return {workspace_.get(), workspace_bytes_}; }
  Stream stream() const { return stream_.get(); }

 private:
  std::shared_ptr<const Prepared> prepared_;
  int64_t m_;
  std::shared_ptr<void> stream_;
  std::unique_ptr<Fixture> fixture_;
  int64_t workspace_bytes_;
  Memory workspace_;
};

}  // namespace gs::test
