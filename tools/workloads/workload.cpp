#include "tools/workloads/workload.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "tools/workloads/dtypes.h"
#include "tools/workloads/source.h"
#include "tools/workloads/text.h"

namespace gs {
namespace {

WorkSource source_from_flags(const WorkRequest& request) {
  if (request.fields.empty())
    bad_input("no work is given: name a file or folder, or give a problem, such as --m 1,16 --n 4096 --k 4096");
  refuse_deployment(request.deployment, "flags give a problem");
  WorkItem item{.name = "", .fields = {{"op", "gemm"}}, .m = {}};
  for (const auto& [name, value] : request.fields) {
    if (name == "name") {
      item.name = to_text(value);
    } else {
      item.fields.set(name, value);
    }
  }
  WorkSource source;
  source.workload.items.push_back(std::move(item));
  return source;
}

void settle_token_counts(WorkItem& item, const std::vector<int64_t>& replacement) {
  if (!replacement.empty()) item.m = replacement;
  if (item.m.empty()) item.m = default_token_counts();
  std::sort(item.m.begin(), item.m.end());
  item.m.erase(std::unique(item.m.begin(), item.m.end()), item.m.end());
  if (item.m.front() < 1) bad_input("\"m\" holds {}, but must be at least 1", item.m.front());
  if (item.m.size() > kMaxTokenCounts)
    bad_input("\"m\" has {} token counts; the limit is {}", item.m.size(), kMaxTokenCounts);
}

// Flags beside a file change how its problems are computed, never which they are.
void check_overrides(const Fields& overrides, const std::vector<WorkItem>& items) {
  for (const Fields::Field& flag : overrides) {
    const std::string& name = flag.first;
    const auto states_size = [&](const WorkItem& item) {
      return name != "group_size" && std::get_if<int64_t>(item.fields.find(name)) != nullptr;
    };
    const auto takes_it = [&](const WorkItem& item) {
      return operation_has_field(to_text(*item.fields.find("op")), name);
    };
    if (name == "op" || name == "name" || std::any_of(items.begin(), items.end(), states_size))
      bad_input("--{0} describes one problem and cannot go with a file; to filter the file, use --where {0}=...", name);
    if (std::none_of(items.begin(), items.end(), takes_it))
      bad_input("no problem of this file has a field \"{}\" for its flag to set", name);
  }
}

Fields overridden(Fields fields, const Fields& overrides) {
  const Value* weights = overrides.find("weights");
  const Value* own_weights = fields.find("weights");
  if (weights != nullptr && (own_weights == nullptr || *own_weights != *weights)) {
    const auto is_fp16 = [&](const char* name) { return fields.has(name) && to_text(*fields.find(name)) == "fp16"; };
    const bool is_fp16_model = is_fp16("weights") || is_fp16("activations") || is_fp16("output");
    if (is_fp16("output")) fields.erase("output");
    for (const char* bound : {"activations", "layout", "group_size", "zero_points"}) fields.erase(bound);
    if (is_fp16_model && !overrides.has("activations")) {
      fields.set("weights", to_text(*weights));
      set_model_format(fields, "fp16");
    }
  }
  for (const auto& [name, value] : overrides) {
    if (operation_has_field(to_text(*fields.find("op")), name)) fields.set(name, value);
  }
  return fields;
}

// `tolerated` is the worst that only marks the item: kUnsupported, or kBadInput for both.
void make_item_problem(WorkItem& item, std::optional<ErrorKind> tolerated) {
  try {
    item.problem = make_problem(item.fields);
  } catch (const Error& error) {
    if (!tolerated || (error.kind() != *tolerated && error.kind() != ErrorKind::kUnsupported)) throw;
    item.unsupported = error.what();
    return;
  }
  item.problem->check_m(item.m.back());
  item.fields = item.problem->fields();
}

class WorkFilter {
 public:
  explicit WorkFilter(std::vector<Condition> conditions) : conditions_(std::move(conditions)) {}

  // A condition on "m" drops token counts.
  bool keeps(WorkItem& item) {
    if (conditions_.empty()) return true;
    for (const auto& [name, value] : item.fields) names_.insert(name);
    return std::all_of(conditions_.begin(), conditions_.end(), [&](const Condition& condition) {
      if (condition.name == "name") return condition.holds_for(item.name);
      if (condition.name == "m") {
        std::erase_if(item.m, [&](int64_t m) { return !condition.holds_for(std::to_string(m)); });
        return !item.m.empty();
      }
      const Value* value = item.fields.find(condition.name);
      return value != nullptr && condition.holds_for(to_text(*value));
    });
  }

  [[noreturn]] void refuse_empty_result(size_t total) const {
    for (const Condition& condition : conditions_) {
      if (names_.contains(condition.name)) continue;
      bad_input("--where names \"{}\", which no problem here has; their fields are {}", condition.name,
                join(names_, ", "));
    }
    bad_input("--where leaves none of the {} problems; `gemmsmith shapes` shows their fields", total);
  }

 private:
  std::vector<Condition> conditions_;
  std::set<std::string> names_ = {"m", "name"};
};

// What a quantised checkpoint usually leaves in 16 bits. The layers of a tower have a slash in their names.
bool is_beside_decoder(const WorkItem& item) {
  return lists_word("lm_head router shared_gate gdn_ba index_weights", item.name) ||
         item.name.find('/') != std::string::npos;
}

std::vector<std::string> distinct_names(const std::vector<WorkItem>& items) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const WorkItem& item : items) {
    if (seen.insert(item.label()).second) names.push_back(item.label());
  }
  return names;
}

}  // namespace

std::vector<Bucket> WorkItem::buckets() const {
  std::vector<Bucket> buckets;
  buckets.reserve(m.size());
  for (const int64_t tokens : m) buckets.push_back({buckets.empty() ? 1 : buckets.back().m_max + 1, tokens});
  return buckets;
}

Fields WorkItem::fields_at(int64_t tokens) const {
  Fields result = {{"op", "gemm"}};
  if (!name.empty()) result.set("name", name);
  result.set("m", tokens);
  for (const auto& [field, value] : fields) result.set(field, value);
  return result;
}

std::string WorkItem::label() const {
  return name.empty() ? brief_description(problem ? problem->key() : fields) : name;
}

std::string brief_description(const Fields& fields) {
  std::string text;
  for (const auto& [name, value] : fields) {
    const auto* size = std::get_if<int64_t>(&value);
    if (name == "op" || name == "weights") {
      text += " " + to_text(value);
    } else if (size != nullptr && (*size > 1 || name.size() == 1)) {
      text += fmt::format(" {}={}", name, *size);
    }
  }
  return text.erase(0, 1);
}

std::string problem_text(const Fields& fields) {
  return join(fields, " ", [](const Fields::Field& field) {
    return field.first == "op" ? to_text(field.second) : field.first + "=" + to_text(field.second);
  });
}

Workload resolve_work(WorkSource source, const WorkRequest& request) {
  Workload workload = std::move(source.workload);
  std::vector<WorkItem> items = std::exchange(workload.items, {});
  const Fields overrides = request.path ? request.fields : Fields();
  check_overrides(overrides, items);
  std::optional<ErrorKind> tolerated;
  if (request.path) tolerated = source.typed_by_user ? ErrorKind::kUnsupported : ErrorKind::kBadInput;

  WorkFilter filter(request.where);
  bool assumed_m = false;
  for (size_t i = 0; i < items.size(); ++i) {
    WorkItem& item = items[i];
    try {
      assumed_m |= item.m.empty() && request.m.empty();
      settle_token_counts(item, request.m);
      if (!overrides.empty()) item.fields = overridden(std::move(item.fields), overrides);
      make_item_problem(item, tolerated);
    } catch (const Error& error) {
      if (!request.path) throw;
      const std::string place = source.typed_by_user ? fmt::format("problems[{}]", i) : "a problem";
      fail(error.kind(), "{}: {} ({:.200}): {}", request.path->string(), place, item.label(), error.what());
    }
    if (filter.keeps(item)) workload.items.push_back(std::move(item));
  }
  if (workload.items.empty()) filter.refuse_empty_result(items.size());
  if (assumed_m) workload.notes.emplace_back("where no \"m\" is given, the buckets cover every M up to 8192");
  if (!overrides.empty() && !workload.model.empty()) workload.model += " " + overrides.describe();
  return workload;
}

Workload read_workload(const WorkRequest& request) {
  return resolve_work(request.path ? read_work_path(*request.path, request.deployment) : source_from_flags(request),
                      request);
}

Workload read_computable_workload(const WorkRequest& request) {
  Workload workload = read_workload(request);
  std::vector<WorkItem> skipped;
  std::ranges::copy_if(workload.items, std::back_inserter(skipped), [](const WorkItem& item) { return !item.problem; });
  std::erase_if(workload.items, [](const WorkItem& item) { return !item.problem; });
  if (workload.items.empty()) {
    // A model is no bad input, whatever it holds.
    fail(workload.model.empty() ? ErrorKind::kUnsupported : ErrorKind::kNoTactic, "{}{}: {}",
         skipped.size() > 1 ? "no problem of this work can be computed; the first is " : "", skipped.front().label(),
         skipped.front().unsupported);
  }
  for (const std::string& cause : causes_of_skipping(skipped)) workload.notes.push_back("skipped " + cause);
  if (!std::ranges::all_of(skipped, is_beside_decoder) && std::ranges::all_of(workload.items, is_beside_decoder)) {
    workload.shortfall = fmt::format(
        "every decoder layer was skipped, as none can be computed. If the rest is all you want, add --where name={}",
        join(distinct_names(workload.items), ","));
  }
  return workload;
}

std::vector<std::string> causes_of_skipping(const std::vector<WorkItem>& items) {
  constexpr size_t kMostNamed = 12;
  std::map<std::string, std::vector<WorkItem>> by_cause;
  for (const WorkItem& item : items) {
    if (!item.problem) by_cause[item.unsupported].push_back(item);
  }
  std::vector<std::string> causes;
  for (const auto& [cause, alike] : by_cause) {
    std::vector<std::string> names = distinct_names(alike);
    if (names.size() > kMostNamed) {
      names[kMostNamed - 1] = fmt::format("and {} more", names.size() - kMostNamed + 1);
      names.resize(kMostNamed);
    }
    causes.push_back(fmt::format("{}: {}", join(names, ", "), cause));
  }
  return causes;
}

void Workload::throw_if_short() const {
  if (!shortfall.empty()) fail(ErrorKind::kNoTactic, "{}", shortfall);
}

}  // namespace gs
