#include "tools/workloads/workload.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/base/error.h"
#include "runtime/base/text.h"
#include "runtime/tactic/bucket_ends.h"
#include "tools/workloads/common/text.h"
#include "tools/workloads/overrides.h"
#include "tools/workloads/source.h"
#include "tools/workloads/variants.h"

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
  if (item.m.empty()) item.m = default_bucket_ends(item.fields, kDefaultMostTokens);
  std::sort(item.m.begin(), item.m.end());
  item.m.erase(std::unique(item.m.begin(), item.m.end()), item.m.end());
  if (item.m.front() < 1) bad_input("\"m\" holds {}, but must be at least 1", item.m.front());
  if (item.m.size() > kMaxTokenCounts)
    bad_input("\"m\" has {} token counts; the limit is {}", item.m.size(), kMaxTokenCounts);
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

// A workload file knows its layers by name alone.
bool is_beside_decoder(const WorkItem& item) {
  return item.is_beside_decoder || lists_word("lm_head router", item.name);
}

}  // namespace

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
      if (!item.problem || !request.variants) item.variants.clear();
      if (item.problem) resolve_variants(item, overrides, source.typed_by_user);
      if (item.problem && request.variants && source.is_model) {
        add_format_variants(item);  // from the formats that the overrides have left
        resolve_variants(item, {}, /*typed_by_user=*/false);
      }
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
        join(workload.items, ",", [](const WorkItem& item) { return item.name; }));
  }
  workload.items = with_variants_as_items(workload.items);
  return workload;
}

std::vector<std::string> causes_of_skipping(const std::vector<WorkItem>& items) {
  std::map<std::string, std::vector<std::string>> by_cause;
  for (const WorkItem& item : items) {
    if (!item.problem) by_cause[item.unsupported].push_back(item.label());
  }
  std::vector<std::string> causes;
  for (const auto& [cause, labels] : by_cause) causes.push_back(fmt::format("{}: {}", some_names(labels), cause));
  return causes;
}

}  // namespace gs
