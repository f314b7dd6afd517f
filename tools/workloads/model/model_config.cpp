#include "tools/workloads/model/model_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/base/error.h"
#include "tools/workloads/common/python_json.h"
#include "tools/workloads/common/work_item.h"

namespace gs {
namespace {

const Json* language_model_part(const Json& config) {
  for (const char* key : {"thinker_config", "text_config", "llm_config", "language_config"}) {
    if (const Json* part = Settings(config, "the config").find(key); part != nullptr && part->is_object())
      return language_model_part(*part);
  }
  return &config;
}

// Embedding, reward and classifying models have none.
bool class_has_lm_head(std::string_view name) {
  if (name.ends_with("LMHeadModel") || name == "ChatGLMModel" || name == "InternVLChatModel") return true;
  const auto ends = [&](std::string_view suffix) { return name.ends_with(suffix); };
  return std::ranges::none_of(std::array{"Model", "Classification", "QuestionAnswering", "Embedding", "ForCTC"}, ends);
}

}  // namespace

ModelConfig::ModelConfig(const Json& document, std::filesystem::path path)
    : document_(document),
      path_(std::move(path)),
      text_json_(language_model_part(document)),
      config_(document, "the config"),
      text_(*text_json_, "text_config") {}

std::string ModelConfig::name() const {
  if (path_.filename() != "config.json") return path_.stem().string();
  std::error_code unknown;
  const std::filesystem::path folder = std::filesystem::absolute(path_, unknown).lexically_normal().parent_path();
  const std::string repository = folder.parent_path().parent_path().filename().string();
  if (!repository.starts_with("models--")) return folder.filename().string();
  return repository.substr(repository.rfind("--") + 2);
}

ModelIdentity ModelConfig::identity() const {
  const std::vector<std::string> own_classes = text_.strings("architectures");
  const std::vector<std::string> classes = own_classes.empty() ? config_.strings("architectures") : own_classes;
  return {.type = text_.word("model_type").empty() ? config_.word("model_type") : text_.word("model_type"),
          .class_name = classes.empty() ? "" : classes.front(),
          .is_wrapped = own_classes.empty() && text_json_ != &document_};
}

Scope ModelConfig::scope() const {
  return Scope({text_json_, &document_}).with("has_head", class_has_lm_head(identity().class_name));
}

std::string ModelConfig::dtype(std::vector<std::string>& notes) const {
  for (const Settings* part : {&text_, &config_}) {
    const std::string dtype = part->word(part->has("dtype") ? "dtype" : "torch_dtype");
    if (dtype == "float16" || dtype == "half" || dtype == "fp16") return "fp16";
    if (dtype == "bfloat16" || dtype == "bf16" || dtype == "auto" || dtype.starts_with("float8")) return "bf16";
    if (dtype == "float32") {
      notes.emplace_back("the checkpoint is float32, which engines serve in 16 bits: bf16 is assumed; see --weights");
      return "bf16";
    }
    if (!dtype.empty()) bad_input("the dtype is \"{:.80}\", but must be bfloat16, float16 or float32", dtype);
  }
  return text_.flag_or("fp16", false) ? "fp16" : "";
}

// Null if there is none. A config under another name may share its folder with other models' files.
Json ModelConfig::side_file(const char* name, std::vector<std::string>& notes) const {
  const std::filesystem::path path = path_.parent_path() / name;
  std::error_code unknown;
  if (!std::filesystem::exists(std::filesystem::symlink_status(path, unknown))) return {};
  if (path_.filename() == "config.json")
    return parse_json(quote_non_finite_numbers(read_file(path, kMaxWorkFileBytes)), path.string());
  notes.push_back(fmt::format("{} is not read, since the config beside it is not named config.json", name));
  return {};
}

// ModelOpt's side file goes first, and GPTQ's older one last.
Quantization ModelConfig::quantization(bool tied_lm_head, std::vector<std::string>& notes) const {
  const auto unwrapped = [](const Settings& outer) {
    return outer.has("quantization") ? outer.object("quantization") : outer;
  };
  std::optional<Settings> own;
  for (const char* key : {"quantization_config", "compression_config"}) {
    for (const Settings* part : {&config_, &text_}) {
      if (!own && part->has(key)) own = unwrapped(part->object(key));
    }
  }
  const QuantizationContext context = {own.value_or(Settings()), text_.word("expert_dtype"), tied_lm_head};
  if (const Json file = side_file("hf_quant_config.json", notes); !file.is_null()) {
    const Settings side(file, "hf_quant_config.json");
    if (unwrapped(side).has("quant_algo")) return {unwrapped(side), context};
    if (!side.has("quantization")) bad_input(R"(hf_quant_config.json has neither "quantization" nor "quant_algo")");
  }
  if (own) return {*own, context};
  const Json file = side_file("quantize_config.json", notes);
  return {file.is_null() ? Settings() : Settings(file, "quantize_config.json"), context};
}

}  // namespace gs
