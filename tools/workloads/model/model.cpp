#include "tools/workloads/model/model.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/base/error.h"
#include "tools/workloads/common/text.h"
#include "tools/workloads/family/describe.h"
#include "tools/workloads/model/model_config.h"
#include "tools/workloads/model/rank_problems.h"
#include "tools/workloads/model/roles.h"

namespace gs {
namespace {

// Every way in which a checkpoint's lists may name the module, or one of an expert's matrices.
std::vector<std::string> full_paths(const Module& module, const std::vector<std::string_view>& layer_paths,
                                    std::string_view matrices = "") {
  std::vector<std::string> paths;
  for (const std::string& own : module.paths) {
    for (const std::string_view matrix : split_at(matrices, ' ')) {
      const std::string within = matrix.empty() ? own : fmt::format("{}.{}", own, matrix);
      if (module.layer == Module::kNoLayer) paths.insert(paths.end(), {within, "language_model." + within});
      for (size_t i = 0; i < layer_paths.size() && module.layer != Module::kNoLayer; ++i)
        paths.push_back(fmt::format("{}.{}.{}", layer_paths[i], module.layer, within));
    }
  }
  return paths;
}

void declare_precisions(std::vector<Module>& modules, const Quantization& quantization, std::string layers_path) {
  if (quantization.names_language_model()) layers_path += "|model.language_model.layers|language_model.model.layers";
  const std::vector<std::string_view> layers = split_at(layers_path, '|');
  for (Module& module : modules) {
    if (!module.quantized) continue;
    if (module.experts == 0) {
      module.precision =
          quantization.of(full_paths(module, layers), module.is_head() ? ModuleRole::kLmHead : ModuleRole::kLinear);
      continue;
    }
    const auto precision_of = [&](std::string_view matrices) {
      return quantization.of(full_paths(module, layers, matrices), ModuleRole::kExpert);
    };
    module.precision = precision_of("0.up_proj 0.w3 up_proj gate_up_proj");
    if (precision_of("0.down_proj 0.w2 down_proj") != module.precision) module.precision = {std::string(kMixedFormats)};
  }
}

// For a config that does not say: that of the 16-bit tensors.
std::string dtype_of_tensors(const TensorHeaders& tensors) {
  const auto any_is = [&](std::string_view dtype) {
    return std::ranges::any_of(tensors, [&](const auto& tensor) { return tensor.second.dtype == dtype; });
  };
  return any_is("F16") && !any_is("BF16") ? "fp16" : "bf16";
}

class ModelReader {
 public:
  ModelReader(const ModelConfig& config, const Deployment& deployment, const FamilyCatalog& catalog, Workload& workload)
      : config_(config),
        deployment_(deployment),
        catalog_(catalog),
        family_name_(catalog.family_of(config.identity())),
        family_(catalog.description(family_name_.value_or("decoder"))),
        scope_(config.scope().within(family_)),
        quantization_(config.quantization(scope_.look_up("tie_word_embeddings").truth(), workload.notes)),
        notes_(workload.notes) {}

  std::vector<Module> from_family(const std::string& why_no_headers) {
    if (!family_name_) {
      const ModelIdentity identity = config_.identity();
      bad_input(
          "the architecture is unknown: \"model_type\" is \"{:.80}\" and \"architectures\" names \"{:.80}\". Either "
          "name "
          "the folder that has its safetensors files{}, or describe its layers in a file for --family (see "
          "docs/families.md)",
          identity.type, identity.class_name, why_no_headers.empty() ? "" : " (" + why_no_headers + ")");
    }
    if (!why_no_headers.empty()) notes_.push_back(why_no_headers + ", so the layers come from the config");
    if (config_.document().contains("vision_config"))
      notes_.emplace_back("the vision tower is left out; it is read from the folder's safetensors files");
    std::vector<Module> modules = described(deployment_.tp);
    declare_precisions(modules, quantization_, family_["layers_path"].get<std::string>());
    return modules;
  }

  std::vector<Module> from_headers(const TensorHeaders& tensors) {
    const auto declared = [&](const std::string& path) {
      if (path.ends_with("lm_head")) return quantization_.of({path}, ModuleRole::kLmHead);
      return quantization_.of({path},
                              path.find(".experts.") == std::string::npos ? ModuleRole::kLinear : ModuleRole::kExpert);
    };
    const std::vector<Module> known =
        family_name_ && can_be_described() ? described(deployment_.tp) : std::vector<Module>();
    const Json conventions = catalog_.description("conventions");
    const RoleSources sources = {known, conventions, scope_, config_.document(), deployment_.tp};
    return modules_with_roles(stored_modules(tensors, declared), sources, notes_);
  }

 private:
  std::vector<Module> described(int64_t ranks) const {
    try {
      return describe_model(family_, config_.scope(), ranks);
    } catch (const Error& error) {
      const ModelIdentity identity = config_.identity();
      bad_input("{:.80}: {}", identity.class_name.empty() ? identity.type : identity.class_name, error.what());
    }
  }

  // The headers need no key that a config leaves to its defaults.
  bool can_be_described() const {
    try {
      return !described(1).empty();
    } catch (const Error&) {
      if (deployment_.family_file) throw;
      return false;
    }
  }

  const ModelConfig& config_;
  const Deployment& deployment_;
  const FamilyCatalog& catalog_;
  std::optional<std::string> family_name_;
  Json family_;
  Scope scope_;
  Quantization quantization_;
  std::vector<std::string>& notes_;
};

Workload model_workload(const ModelConfig& config, const CheckpointHeaders& headers, const Deployment& deployment,
                        const FamilyCatalog& catalog) {
  Workload workload{.model = config.name(), .items = {}, .notes = headers.notes};
  if (deployment.tp > 1) workload.model += fmt::format(" tp={}", deployment.tp);
  if (deployment.ep > 1) workload.model += fmt::format(" ep={}", deployment.ep);
  if (deployment.fuses_activation) workload.model += " fused";
  ModelReader reader(config, deployment, catalog, workload);
  std::vector<Module> modules =
      headers.tensors.empty() ? reader.from_family(headers.unavailable) : reader.from_headers(headers.tensors);
  if (modules.empty()) bad_input("the model has no linear layer");
  const std::string dtype = config.dtype(workload.notes);
  add_rank_problems(std::move(modules), deployment, dtype.empty() ? dtype_of_tensors(headers.tensors) : dtype,
                    workload);
  return workload;
}

}  // namespace

bool is_model_config(const Json& document) {
  return document.is_object() && !document.contains("problems") &&
         (document.contains("model_type") || document.contains("architectures") || document.contains("text_config"));
}

Workload read_model(const Json& document, const std::filesystem::path& path,
                    const std::optional<std::filesystem::path>& weights, const Deployment& deployment) {
  const FamilyCatalog catalog(deployment.family_file);
  const CheckpointHeaders headers = weights ? read_checkpoint_headers(*weights) : CheckpointHeaders();
  std::error_code unknown;
  const bool lacks_config = weights && !std::filesystem::exists(path, unknown);
  if (lacks_config && headers.tensors.empty()) {
    bad_input("{} has no config.json, and {}; name a model's own folder, or a file", weights->string(),
              headers.unavailable.empty() ? "no tensors in safetensors files" : headers.unavailable);
  }
  try {
    return model_workload(ModelConfig(document, path), headers, deployment, catalog);
  } catch (const Error& error) {
    bad_input("{}: {}", (lacks_config ? *weights : path).string(), error.what());
  }
}

}  // namespace gs
