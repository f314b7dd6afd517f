#include "tools/workloads/source.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/base/error.h"
#include "runtime/base/json.h"
#include "tools/workloads/model/model.h"
#include "tools/workloads/python_json.h"
#include "tools/workloads/shape_list.h"
#include "tools/workloads/text.h"
#include "tools/workloads/workload_json.h"

namespace gs {
namespace {

bool looks_like_json(std::string_view text, const std::filesystem::path& path) {
  const std::string_view start = trim_blanks(text);
  const std::string extension = ascii_lower(path.extension().string());
  // A table's title may be in brackets.
  const bool is_list = start.starts_with('[') && trim_blanks(start.substr(1)).find_first_of("{[]/") == 0;
  return extension == ".json" || start.starts_with('{') || is_list || start.starts_with("//") ||
         start.starts_with("/*");
}

}  // namespace

void refuse_deployment(const Deployment& deployment, std::string_view source) {
  if (deployment != Deployment()) {
    bad_input(
        "--tp, --ep and --fuse-activation are for a Hugging Face model, but {}, already one rank's and as it runs",
        source);
  }
}

bool operation_has_field(std::string_view op, std::string_view field) {
  const auto names_it = [&](const FieldHelp& help) { return help.name == field; };
  return std::any_of(operations().begin(), operations().end(), [&](const Operation& operation) {
    return operation.name == op && std::any_of(operation.fields.begin(), operation.fields.end(), names_it);
  });
}

std::vector<int64_t> default_token_counts(int64_t max_m) {
  std::vector<int64_t> counts = {1};
  for (int64_t m = 8; m <= max_m; m *= 2) counts.push_back(m);
  return counts;
}

WorkSource parse_work_file(std::string_view text, const std::filesystem::path& path, const Deployment& deployment) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  while (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  const std::string name = path.string();
  if (trim_blanks(text).empty()) bad_input("{} is empty", name);
  if (text.find('\0') != std::string_view::npos)
    bad_input("{} is not UTF-8 text. If it is UTF-16 or a spreadsheet, save it as UTF-8 JSON or CSV", name);
  if (!looks_like_json(text, path)) {
    Workload list = parse_shape_list(text, name);
    refuse_deployment(deployment, name + " lists problems");
    return {std::move(list), false};
  }
  std::vector<std::string> repeated_keys;
  const Json document = parse_json(quote_non_finite_numbers(text), name, &repeated_keys);
  if (is_model_config(document)) return {read_model(document, path, deployment), false};
  if (!repeated_keys.empty()) bad_input("{}: {} is given twice; keep one", name, repeated_keys.front());
  Workload workload = workload_from_json(document, path);
  refuse_deployment(deployment, name + " lists problems");
  return {std::move(workload), true};
}

WorkSource read_work_path(const std::filesystem::path& path, const Deployment& deployment) {
  std::error_code unknown;
  const bool is_folder = std::filesystem::is_directory(path, unknown);
  const std::filesystem::path file = is_folder ? path / "config.json" : path;
  if (is_folder && !std::filesystem::exists(file, unknown))
    bad_input("{} is a folder without a config.json; name a model's own folder, or a file", path.string());
  return parse_work_file(read_file(file, kMaxWorkFileBytes), file, deployment);
}

}  // namespace gs
