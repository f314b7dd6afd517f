#include "tools/workloads/common/work_item.h"

#include <set>

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace gs {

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
    } else if (name == "layout" && to_text(value) == "packed" &&
               (!fields.has("weights") || to_text(*fields.find("weights")) == "bf16")) {
      text += " packed";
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

void Workload::throw_if_short() const {
  if (!shortfall.empty()) fail(ErrorKind::kNoTactic, "{}", shortfall);
}

std::string some_names(const std::vector<std::string>& names) {
  constexpr size_t kMostNamed = 12;
  std::set<std::string> seen;
  std::vector<std::string> shown;
  for (const std::string& name : names) {
    if (seen.insert(name).second && shown.size() < kMostNamed) shown.push_back(name);
  }
  if (seen.size() > shown.size()) shown.push_back(fmt::format("and {} more", seen.size() - shown.size()));
  return join(shown, ", ");
}

}  // namespace gs
