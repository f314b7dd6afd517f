#include "tools/workloads/model/model.h"

#include <nlohmann/json.hpp>

#include "runtime/base/error.h"
#include "tools/workloads/model/blocks.h"
#include "tools/workloads/python_json.h"

namespace gs {
namespace {

constexpr int64_t kMaxModelLayers = 1024;

// The folder's name, or the repository's where the folder is a snapshot in the hub's cache.
std::string model_name(const std::filesystem::path& path) {
  if (path.filename() != "config.json") return path.stem().string();
  std::error_code unknown;
  const std::filesystem::path folder = std::filesystem::absolute(path, unknown).lexically_normal().parent_path();
  const std::string repository = folder.parent_path().parent_path().filename().string();
  if (!repository.starts_with("models--")) return folder.filename().string();
  return repository.substr(repository.rfind("--") + 2);
}

// Null if there is none. A config under another name may share its folder with other models' files.
Json read_side_file(const std::filesystem::path& config_path, const char* name, std::vector<std::string>& notes) {
  const std::filesystem::path path = config_path.parent_path() / name;
  std::error_code unknown;
  const bool exists = std::filesystem::exists(std::filesystem::symlink_status(path, unknown));
  if (exists && config_path.filename() == "config.json")
    return parse_json(quote_non_finite_numbers(read_file(path, kMaxWorkFileBytes)), path.string());
  if (exists) notes.push_back(fmt::format("{} is not read, since the config beside it is not named config.json", name));
  return {};
}

// ModelOpt's side file goes first, and GPTQ's older one last. `side_file` keeps the result alive.
Settings quantization_settings(const Settings& config, const Settings& text, const std::filesystem::path& path,
                               Json& side_file, std::vector<std::string>& notes) {
  side_file = read_side_file(path, "hf_quant_config.json", notes);
  if (!side_file.is_null()) {
    const Settings side(side_file, "hf_quant_config.json");
    const Settings modelopt = side.has("quantization") ? side.object("quantization") : side;
    if (modelopt.has("quant_algo")) return modelopt;
    if (!side.has("quantization")) bad_input(R"(hf_quant_config.json has neither "quantization" nor "quant_algo")");
  }
  for (const char* key : {"quantization_config", "compression_config"}) {
    for (const Settings* part : {&config, &text}) {
      const Settings own = part->object(key);
      if (part->has(key)) return own.has("quantization") ? own.object("quantization") : own;
    }
  }
  side_file = read_side_file(path, "quantize_config.json", notes);
  return side_file.is_null() ? Settings() : Settings(side_file, "quantize_config.json");
}

std::string model_dtype(const Settings& config, const Settings& text, std::vector<std::string>& notes) {
  for (const Settings* part : {&text, &config}) {
    const std::string dtype = part->word(part->has("dtype") ? "dtype" : "torch_dtype");
    if (dtype == "float16" || dtype == "half" || dtype == "fp16") return "fp16";
    if (dtype == "bfloat16" || dtype == "bf16" || dtype == "auto" || dtype.starts_with("float8")) return "bf16";
    if (dtype == "float32") {
      notes.emplace_back("the checkpoint is float32, which engines serve in 16 bits: bf16 is assumed; see --weights");
      return "bf16";
    }
    if (!dtype.empty()) bad_input("the dtype is \"{:.80}\", but must be bfloat16, float16 or float32", dtype);
  }
  return text.flag_or("fp16", false) ? "fp16" : "bf16";
}

std::vector<std::string> layer_prefixes(const Settings& config, const ModelFamily& family) {
  if (family.attention == AttentionKind::kLegacyQwen) return {"transformer.h"};
  if (!config.has("text_config") && !config.has("vision_config")) return {"model.layers"};
  return {"model.language_model.layers", "language_model.model.layers", "model.layers"};
}

Workload model_workload(const Settings& config, const std::filesystem::path& path, const Deployment& deployment) {
  const Settings text = config.has("text_config") ? config.object("text_config") : config;
  const auto [family, has_lm_head] = identify_model(config, text);
  const Decoder decoder{*family, text, text.size("hidden_size"), text.size("num_hidden_layers")};
  if (decoder.layer_count > kMaxModelLayers)
    bad_input("\"num_hidden_layers\" is {}; the limit is {}", decoder.layer_count, kMaxModelLayers);

  Json side_file;
  const bool ties_by_default = family->model_types.starts_with("gemma");
  const bool tied = text.flag_or("tie_word_embeddings", config.flag_or("tie_word_embeddings", ties_by_default));
  Workload workload{.model = model_name(path), .items = {}, .notes = {}};
  const Quantization quantization(quantization_settings(config, text, path, side_file, workload.notes), tied);
  workload.notes.insert(workload.notes.end(), quantization.notes().begin(), quantization.notes().end());
  if (deployment.tp > 1) workload.model += fmt::format(" tp={}", deployment.tp);
  if (deployment.ep > 1) workload.model += fmt::format(" ep={}", deployment.ep);
  if (deployment.fuses_activation) workload.model += " fused";
  RankProblems rank(quantization, deployment, model_dtype(config, text, workload.notes),
                    layer_prefixes(config, *family));
  add_attention(decoder, rank);
  add_feed_forward(decoder, rank);
  if (has_lm_head)
    rank.add_lm_head(decoder.size_or_usual("vocab_size", config.size_or("vocab_size", family->vocabulary)),
                     decoder.hidden);
  workload.items = rank.take();
  return workload;
}

}  // namespace

bool is_model_config(const Json& document) {
  return document.is_object() && !document.contains("problems") &&
         (document.contains("model_type") || document.contains("architectures") || document.contains("text_config"));
}

Workload read_model(const Json& document, const std::filesystem::path& path, const Deployment& deployment) {
  try {
    return model_workload(Settings(document, "the config"), path, deployment);
  } catch (const Error& error) {
    bad_input("{}: {}", path.string(), error.what());
  }
}

}  // namespace gs
