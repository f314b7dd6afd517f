#include "tools/workloads/checkpoint/stored_modules.h"

#include <algorithm>
#include <set>

#include "tools/workloads/common/text.h"

namespace gs {
namespace {

constexpr std::string_view kTensorKinds =
    "weight weight_packed qweight blocks bias weight_scale weight_scale_inv weight_scale_2 weight_global_scale "
    "weight_zero_point weight_shape weight_g_idx input_scale input_global_scale scale scale_inv scales qzeros g_idx "
    "SCB";
constexpr std::string_view kDownProjections = "down_proj down w2 wo fc2 linear_fc2 c_proj output_linear mlp2_weight";

std::string_view last_part(std::string_view path) { return path.substr(path.rfind('.') + 1); }
std::string without_last_part(const std::string& path) {
  return path.substr(0, path.size() - std::min(path.size(), last_part(path).size() + 1));
}

// A tensor's module and its name there. Stacked experts are bare parameters: "down_proj", "down_proj_scales".
std::pair<std::string, std::string> module_and_kind(const std::string& name) {
  const std::string last(last_part(name));
  if (lists_word(kTensorKinds, last)) return {without_last_part(name), last};
  for (size_t cut = last.find('_'); cut != std::string::npos; cut = last.find('_', cut + 1)) {
    const std::string kind = last.substr(cut + 1);
    if (lists_word(kTensorKinds, kind)) return {name.substr(0, name.size() - kind.size() - 1), kind};
  }
  return {name, "weight"};
}

// "a.experts.17.w1.weight" gives "a.experts" and "17".
std::optional<std::pair<std::string, std::string>> numbered_expert(std::string_view name) {
  constexpr std::string_view kMark = "experts.";
  const size_t mark = name.find(kMark);
  if (mark == std::string_view::npos || name.substr(0, mark).ends_with("shared_")) return std::nullopt;
  const std::string_view rest = name.substr(mark + kMark.size());
  const std::string_view id = rest.substr(0, rest.find('.'));
  const std::string_view digits = id.substr(id.starts_with("expert_") ? id.find('_') + 1 : 0);
  if (id.size() == rest.size() || digits.empty() || digits.find_first_not_of("0123456789") != std::string_view::npos)
    return std::nullopt;
  return std::pair(std::string(name.substr(0, mark + kMark.size() - 1)), std::string(id));
}

// Nothing unless the matrices are a down projection and the one or two that feed it.
std::optional<StoredModule> as_experts(const std::string& path, const std::vector<StoredModule>& matrices) {
  const auto is_down = [](const StoredModule& one) { return lists_word(kDownProjections, last_part(one.path)); };
  if (std::ranges::count_if(matrices, is_down) != 1 || last_part(path).starts_with("shared")) return std::nullopt;
  const StoredMatrix& down = std::ranges::find_if(matrices, is_down)->matrix;
  StoredModule experts = {path, down, true};
  ModulePrecision& precision = experts.matrix.precision;
  const int64_t down_elements = down.size.n * down.size.k;
  int64_t elements = 0;
  bool is_transposed = false;
  for (const StoredModule& one : matrices) {
    const MatrixSize& size = one.matrix.size;
    elements += size.n * size.k;
    is_transposed |= !is_down(one) && size.k != down.size.n;
    precision.group_size = std::max(precision.group_size, one.matrix.precision.group_size);
    if (one.matrix.precision.weights != down.precision.weights) precision.weights = kMixedFormats;
  }
  if (elements != 2 * down_elements && elements != 3 * down_elements) return std::nullopt;
  experts.gated = elements == 3 * down_elements;
  if (!is_transposed) std::swap(experts.matrix.size.n, experts.matrix.size.k);
  return experts;
}

}  // namespace

std::vector<StoredModule> stored_modules(const TensorHeaders& tensors, const DeclaredPrecision& declared) {
  // The first of a layer's experts stands for the rest.
  std::map<std::string, std::set<std::string>> expert_ids;
  std::map<std::string, ModuleTensors> by_module;
  for (const auto& [name, header] : tensors) {
    if (const auto expert = numbered_expert(name)) {
      std::set<std::string>& ids = expert_ids[expert->first];
      ids.insert(expert->second);
      if (*ids.begin() != expert->second) continue;
    }
    const auto [module, kind] = module_and_kind(name);
    by_module[module][kind] = &header;
  }

  std::vector<StoredModule> modules;
  std::map<std::string, std::vector<StoredModule>> stacks;
  for (const auto& [path, own] : by_module) {
    std::optional<StoredMatrix> matrix = stored_matrix(own, declared(path));
    if (!matrix) continue;
    if (const auto expert = numbered_expert(path)) {
      matrix->size.batch = std::ssize(expert_ids[expert->first]);
      stacks[expert->first].push_back({path, *matrix});
    } else if (matrix->size.batch > 1) {
      stacks[without_last_part(path)].push_back({path, *matrix});
    } else {
      modules.push_back({path, *matrix});
    }
  }
  for (const auto& [path, matrices] : stacks) {
    if (const auto experts = as_experts(path, matrices)) {
      modules.push_back(*experts);
    } else {
      modules.insert(modules.end(), matrices.begin(), matrices.end());
    }
  }
  return modules;
}

}  // namespace gs
