#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/base/fields.h"
#include "runtime/base/files.h"
#include "runtime/cache/entry.h"
#include "runtime/tactic/problem.h"

namespace gs {

inline constexpr int64_t kMaxWorkFileBytes = 64 * kMebibyte;

// How an engine runs a model.
struct Deployment {
  int64_t tp = 1;
  int64_t ep = 1;
  bool fuses_activation = false;                          // into the product of an MLP's gate and up rows
  std::optional<std::filesystem::path> family_file = {};  // the user's descriptions

  bool operator==(const Deployment&) const = default;
};

// Another problem that engines run for the same layer.
struct WorkVariant {
  Fields changes;  // to the layer's fields and "name"; or, with an "op", a whole problem
  std::shared_ptr<const Problem> problem = {};
};

struct WorkItem {
  std::string name;        // may be empty
  Fields fields;           // "op" first, without "m" and "name"; defaults are filled in if there is a `problem`
  std::vector<int64_t> m;  // ascending, distinct, at least one, each at least 1 and accepted by Problem::check_m
  int64_t count = 1;       // runs in one step of the model; 0 for a variant that has become an item
  std::shared_ptr<const Problem> problem = {};
  std::string unsupported = {};  // why there is no `problem`
  std::vector<WorkVariant> variants = {};
  bool is_beside_decoder = false;  // a head, router or tower, which quantised checkpoints leave in 16 bits

  // 1,16,32 gives 1, 2-16 and 17-32. Each is timed at its m_max.
  std::vector<Bucket> buckets() const;

  // For results: "op", "name" if there is one, this "m", then the other fields.
  Fields fields_at(int64_t tokens) const;

  // For people: the name, or else the operation and its sizes.
  std::string label() const;
};

struct Workload {
  std::string model;  // as "Llama-3.1-8B tp=8"; empty unless the problems make up one step of a model
  std::vector<WorkItem> items;
  std::vector<std::string> notes;  // for standard error: what was skipped or assumed, and why
  std::string shortfall = {};      // set if all of a model's decoder was skipped

  // For the end of a command: having done the LM head alone is no success.
  void throw_if_short() const;
};

// The operation, its sizes and its weights: "gemm n=4096 k=4096 bf16".
std::string brief_description(const Fields& fields);

// The operation, and then every field as name=value.
std::string problem_text(const Fields& fields);

// Where the buckets end, for work that names no M.
constexpr int64_t kDefaultMostTokens = 8192;

// For a note: each name once, and only the first dozen.
std::string some_names(const std::vector<std::string>& names);

}  // namespace gs
