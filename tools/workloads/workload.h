#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/base/condition.h"
#include "runtime/base/fields.h"
#include "runtime/cache/entry.h"
#include "runtime/tactic/problem.h"

namespace gs {

// How an engine runs a model.
struct Deployment {
  int64_t tp = 1;
  int64_t ep = 1;
  bool fuses_activation = false;  // into the product of an MLP's gate and up rows

  bool operator==(const Deployment&) const = default;
};

// WORK, as the command line gives it.
struct WorkRequest {
  std::optional<std::filesystem::path> path;  // a workload, a model or a shape list
  Fields fields;           // problem flags, "op" and "name" too. With a path, they override each problem's own
  std::vector<int64_t> m;  // if any, they replace the token counts
  std::vector<Condition> where;
  Deployment deployment;
};

struct WorkItem {
  std::string name;        // may be empty
  Fields fields;           // "op" first, without "m" and "name"; defaults are filled in if there is a `problem`
  std::vector<int64_t> m;  // ascending, distinct, at least one, each at least 1 and accepted by Problem::check_m
  int64_t count = 1;       // runs in one step of the model
  std::shared_ptr<const Problem> problem = {};
  std::string unsupported = {};  // why there is no `problem`

  // 1,16,32 gives 1, 2-16 and 17-32. Each is timed at its m_max.
  std::vector<Bucket> buckets() const;

  // For results: "op", "name" if there is one, this "m", then the other fields.
  Fields fields_at(int64_t tokens) const;

  // For people: the name, or else the operation and its sizes.
  std::string label() const;
};

// The operation, its sizes and its weights: "gemm n=4096 k=4096 bf16".
std::string brief_description(const Fields& fields);

// The operation, and then every field as name=value.
std::string problem_text(const Fields& fields);

struct Workload {
  std::string model;  // as "Llama-3.1-8B tp=8"; empty unless the problems make up one step of a model
  std::vector<WorkItem> items;
  std::vector<std::string> notes;  // for standard error: what was skipped or assumed, and why
  std::string shortfall = {};      // set if all of a model's decoder was skipped

  // For the end of a command: having done the LM head alone is no success.
  void throw_if_short() const;
};

// Every problem, those of a model or shape list that this build cannot compute too. Throws bad input, naming file,
// place and cause; also if no problem is left.
Workload read_workload(const WorkRequest& request);

// For commands that run problems: every item has its `problem`, and a note names each one left out and why. Throws
// unsupported if none is left.
Workload read_computable_workload(const WorkRequest& request);

// A line for each reason why items have no `problem`, with their names.
std::vector<std::string> causes_of_skipping(const std::vector<WorkItem>& items);

}  // namespace gs
