#include "tools/workloads/source.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/base/error.h"
#include "runtime/base/json.h"
#include "tools/workloads/common/python_json.h"
#include "tools/workloads/common/text.h"
#include "tools/workloads/model/model.h"
#include "tools/workloads/shape_list.h"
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

std::filesystem::path folder_of(const std::filesystem::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

// `weights` is a folder or a safetensors file. A config beside them needs no key in particular, and may be missing.
WorkSource read_checkpoint(const std::filesystem::path& config, const std::filesystem::path& weights,
                           const Deployment& deployment) {
  std::error_code unknown;
  Json document = Json::object();
  if (std::filesystem::exists(config, unknown))
    document = parse_json(quote_non_finite_numbers(read_file(config, kMaxWorkFileBytes)), config.string());
  return {read_model(document, config, weights, deployment), false, true};
}

}  // namespace

void refuse_deployment(const Deployment& deployment, std::string_view source) {
  if (deployment != Deployment()) {
    bad_input(
        "--tp, --ep, --family and --fuse-activation are for a Hugging Face model, but {}, already one rank's and as it "
        "runs",
        source);
  }
}

bool operation_has_field(std::string_view op, std::string_view field) {
  const auto names_it = [&](const FieldHelp& help) { return help.name == field; };
  return std::any_of(operations().begin(), operations().end(), [&](const Operation& operation) {
    return operation.name == op && std::any_of(operation.fields.begin(), operation.fields.end(), names_it);
  });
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
  if (is_model_config(document)) {
    const bool is_in_own_folder = path.filename() == "config.json";
    return {read_model(document, path, is_in_own_folder ? std::optional(folder_of(path)) : std::nullopt, deployment),
            false, true};
  }
  if (!repeated_keys.empty()) bad_input("{}: {} is given twice; keep one", name, repeated_keys.front());
  Workload workload = workload_from_json(document, path);
  refuse_deployment(deployment, name + " lists problems");
  return {std::move(workload), true};
}

WorkSource read_work_path(const std::filesystem::path& path, const Deployment& deployment) {
  std::error_code unknown;
  if (std::filesystem::is_directory(path, unknown)) return read_checkpoint(path / "config.json", path, deployment);
  if (path.extension() == ".safetensors") {
    const bool is_shard = path.stem().string().find("-of-") != std::string::npos;
    return read_checkpoint(path.parent_path() / "config.json", is_shard ? folder_of(path) : path, deployment);
  }
  return parse_work_file(read_file(path, kMaxWorkFileBytes), path, deployment);
}

}  // namespace gs
