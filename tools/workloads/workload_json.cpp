#include "tools/workloads/workload_json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/base/error.h"
#include "runtime/cache/cache_text.h"
#include "tools/workloads/common/text.h"
#include "tools/workloads/source.h"

namespace gs {
namespace {

constexpr int64_t kWorkloadVersion = 1;
constexpr size_t kMaxProblemMembers = 100;

bool is_remark(std::string_view key) {
  return key.starts_with('_') || key.starts_with('$') || key == "comment" || key == "description";
}

// "BF16" and "4096" mean what they say.
Value plain_value(const Json& json, std::string_view key) {
  if (!json.is_string()) return value_from_json(json, key);
  return value_from_text(ascii_lower(trim_blanks(json.get_ref<const std::string&>())));
}

int64_t positive_member(const Json& json, std::string_view key, std::string_view expected) {
  const Value value = json.is_primitive() && !json.is_null() ? plain_value(json, key) : Value(false);
  const auto* whole = std::get_if<int64_t>(&value);
  if (whole == nullptr || *whole < 1) bad_input("\"{}\" holds {}, but must be {}", key, describe_json(json), expected);
  return *whole;
}

std::string string_member(const Json& json, std::string_view key) {
  if (!json.is_string()) bad_input("\"{}\" is {}, but must be a string", key, describe_json(json));
  return json.get<std::string>();
}

std::vector<int64_t> token_counts_from_json(const Json& json) {
  constexpr std::string_view kExpected = "a whole number from 1 to 2^63 - 1 or a list of them, such as [1, 16]";
  if (!json.is_array()) return {positive_member(json, "m", kExpected)};
  if (json.empty()) bad_input("\"m\" is empty, but must be {}", kExpected);
  std::vector<int64_t> counts;
  for (const Json& count : json) counts.push_back(positive_member(count, "m", kExpected));
  return counts;
}

std::vector<WorkVariant> variants_from_json(const Json& json) {
  if (!json.is_array() || json.size() > kMaxProblemMembers)
    bad_input("\"variants\" is {}, but must list up to {} objects of fields", describe_json(json), kMaxProblemMembers);
  std::vector<WorkVariant> variants;
  for (const Json& object : json) {
    Fields& changes = variants.emplace_back().changes;
    for (const auto& [typed_key, value] : fields_from_json(object)) {
      const std::string key = ascii_lower(typed_key);
      if (!is_remark(key)) changes.set(key, key == "name" ? value : plain_value(json_from_value(value), key));
    }
  }
  return variants;
}

WorkItem item_from_json(const Json& json) {
  if (!json.is_object()) bad_input("found {} where an object with a problem's fields must be", describe_json(json));
  if (json.size() > kMaxProblemMembers) bad_input("it has {} fields; the limit is {}", json.size(), kMaxProblemMembers);
  WorkItem item{.name = "", .fields = {{"op", "gemm"}}, .m = {}};
  std::vector<std::string> seen;
  for (const auto& [typed_key, value] : json.get_ref<const Json::object_t&>()) {
    const std::string key = ascii_lower(typed_key);
    if (is_remark(key)) continue;
    if (std::find(seen.begin(), seen.end(), key) != seen.end()) bad_input("\"{}\" is given twice; keep one", key);
    seen.push_back(key);
    if (key == "name") {
      item.name = value.is_null() ? "" : string_member(value, key);
    } else if (key == "m") {
      item.m = token_counts_from_json(value);
    } else if (key == "variants") {
      item.variants = variants_from_json(value);
    } else if (key == "count") {
      item.count = positive_member(value, key, "a whole number from 1");
    } else if (key != "limit" || value != "Infinity") {  // which is no limit
      item.fields.set(key, plain_value(value, key));
    }
  }
  return item;
}

// Reads all but the problems, and returns their list.
const Json& read_workload_header(const Json& document, Workload& workload) {
  if (document.is_array()) return document;
  if (!document.is_object()) bad_input("found {} where {{\"problems\": [...]}} must be", describe_json(document));
  const Json* problems = nullptr;
  std::string unknown;
  for (const auto& [typed_key, value] : document.get_ref<const Json::object_t&>()) {
    const std::string key = ascii_lower(typed_key);
    if (key == "problems" && problems == nullptr) {
      problems = &value;
    } else if (key == "model") {
      workload.model = string_member(value, key);
    } else if (key == "format") {
      if (string_member(value, key) == kCacheFormat) bad_input("this is a tactic cache, not a workload");
    } else if (key == "version") {
      const int64_t version = positive_member(value, key, "a whole number from 1");
      if (version > kWorkloadVersion)
        bad_input("its version is {}, but this release reads up to {}; upgrade gemmsmith", version, kWorkloadVersion);
    } else if (!is_remark(key) && unknown.empty()) {
      unknown = fmt::format("\"{:.80}\"", typed_key);
    }
  }
  if (problems == nullptr) bad_input(R"(it has neither a workload's "problems" nor a model's "model_type")");
  if (!unknown.empty()) bad_input(R"({} is unknown; a workload has "problems", "model" and "version")", unknown);
  if (!problems->is_array()) bad_input("\"problems\" is {}, but must be a list", describe_json(*problems));
  return *problems;
}

Json work_item_json(const WorkItem& item) {
  Json object = json_from_fields(item.fields_at(1));
  object["m"] = item.m;
  if (item.count != 1) object["count"] = item.count;
  for (const WorkVariant& variant : item.variants) object["variants"].push_back(json_from_fields(variant.changes));
  return object;
}

}  // namespace

Workload workload_from_json(const Json& document, const std::filesystem::path& path) {
  Workload workload;
  std::string place;
  try {
    const Json& problems = read_workload_header(document, workload);
    if (problems.empty()) bad_input("it lists no problems");
    if (problems.size() > kMaxWorkItems)
      bad_input("it has {} problems; the limit is {}", problems.size(), kMaxWorkItems);
    for (const Json& problem : problems) {
      place = fmt::format("problems[{}]: ", workload.items.size());
      workload.items.push_back(item_from_json(problem));
      if (workload.items.back().count > 1 && workload.model.empty()) workload.model = path.stem().string();
    }
  } catch (const Error& error) {
    bad_input("{}: {}{}", path.string(), place, error.what());
  }
  return workload;
}

std::string workload_text(const Workload& workload) {
  Json problems = Json::array();
  for (const WorkItem& item : workload.items) problems.push_back(work_item_json(item));
  return json_rows_text({{"problems", std::move(problems)}});
}

}  // namespace gs
