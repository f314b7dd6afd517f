#include "tools/workloads/model/family.h"

#include <array>

#include "runtime/base/error.h"
#include "tools/workloads/text.h"

namespace gs {
namespace {

constexpr auto kModelFamilies = std::to_array<ModelFamily>({
    {.model_types = "llama", .classes = "llama"},
    {.model_types = "mistral ministral ministral3",
     .classes = "mistral ministral ministral3",
     .heads = 32,
     .kv_heads = 8},
    {.model_types = "mixtral", .classes = "mixtral", .experts = ExpertKind::kMixtral, .kv_heads = 8},
    {.model_types = "qwen", .classes = "qwen", .attention = AttentionKind::kLegacyQwen, .qkv_bias = true},
    {.model_types = "qwen2 qwen2_vl qwen2_5_vl", .classes = "qwen2 qwen2vl qwen2_5_vl", .qkv_bias = true},
    {.model_types = "qwen2_moe", .classes = "qwen2moe", .experts = ExpertKind::kQwen, .qkv_bias = true},
    {.model_types = "qwen3 qwen3_vl", .classes = "qwen3 qwen3vl", .head_dim = 128},
    {.model_types = "qwen3_moe qwen3_vl_moe", .classes = "qwen3moe qwen3vlmoe", .experts = ExpertKind::kQwen},
    {.model_types = "qwen3_next",
     .classes = "qwen3next",
     .attention = AttentionKind::kFusedDeltaNet,
     .experts = ExpertKind::kQwen,
     .head_dim = 256},
    {.model_types = "qwen3_5", .classes = "qwen3_5", .attention = AttentionKind::kDeltaNet, .head_dim = 256},
    {.model_types = "qwen3_5_moe",
     .classes = "qwen3_5moe",
     .attention = AttentionKind::kDeltaNet,
     .experts = ExpertKind::kQwen,
     .head_dim = 256},
    {.model_types = "gemma gemma2", .classes = "gemma gemma2", .head_dim = 256, .activation = "gelu_pytorch_tanh"},
    {.model_types = "gemma3",
     .classes = "gemma3",
     .heads = 8,
     .kv_heads = 4,
     .head_dim = 256,
     .vocabulary = 262208,
     .activation = "gelu_pytorch_tanh"},
    {.model_types = "deepseek_v2 deepseek_v3 deepseek_v32 kimi_k2",
     .classes = "deepseekv2 deepseekv3 deepseekv32",
     .attention = AttentionKind::kLatent,
     .experts = ExpertKind::kDeepSeek},
    {.model_types = "gpt_oss", .classes = "gptoss", .experts = ExpertKind::kGptOss, .kv_heads = 8, .head_dim = 64},
    {.model_types = "llama4", .classes = "llama4", .experts = ExpertKind::kLlama4, .kv_heads = 8, .head_dim = 128},
});

struct ClassSuffix {
  std::string_view text;
  bool has_lm_head;
};

constexpr auto kClassSuffixes = std::to_array<ClassSuffix>({{"forcausallm", true},
                                                            {"forconditionalgeneration", true},
                                                            {"lmheadmodel", true},
                                                            {"forsequenceclassification", false},
                                                            {"forrewardmodel", false},
                                                            {"textmodel", false},
                                                            {"model", false}});

const ModelFamily* family_listing(std::string_view ModelFamily::*list, std::string_view name) {
  for (const ModelFamily& family : kModelFamilies) {
    if (lists_word(family.*list, name)) return &family;
  }
  return nullptr;
}

ModelIdentity identify_class(std::string_view class_name) {
  const std::string name = ascii_lower(class_name);
  for (const ClassSuffix& suffix : kClassSuffixes) {
    if (name.ends_with(suffix.text))
      return {family_listing(&ModelFamily::classes, name.substr(0, name.size() - suffix.text.size())),
              suffix.has_lm_head};
  }
  return {nullptr, true};
}

[[noreturn]] void refuse_model(std::string_view type, std::string_view class_name) {
  std::string known;
  for (const ModelFamily& family : kModelFamilies) known += fmt::format(" {}", family.model_types);
  bad_input(
      "the architecture is unknown: \"model_type\" is \"{:.80}\" and \"architectures\" names \"{:.80}\". Known "
      "types:{}. For another model, list its problems in a workload",
      type, class_name, known);
}

}  // namespace

ModelIdentity identify_model(const Settings& config, const Settings& text) {
  std::string type = text.has("model_type") ? text.word("model_type") : config.word("model_type");
  if (type.ends_with("_text")) type.resize(type.rfind('_'));
  const ModelFamily* by_type = family_listing(&ModelFamily::model_types, type);

  // Any class may wrap a known language model, but the language model's own class must be known too.
  const std::vector<std::string> own_classes = text.strings("architectures");
  const std::vector<std::string> classes = own_classes.empty() ? config.strings("architectures") : own_classes;
  const std::string class_name = classes.empty() ? "" : classes.front();
  const ModelIdentity by_class = identify_class(class_name);
  if (by_type != nullptr && (own_classes.empty() || by_class.family != nullptr)) return {by_type, by_class.has_lm_head};

  // Models built on DeepSeek-V3 take a type of their own and keep its class.
  const bool is_derived = by_class.family != nullptr && by_class.family->attention == AttentionKind::kLatent &&
                          text.has("kv_lora_rank") && !own_classes.empty();
  if (is_derived || (type.empty() && by_class.family != nullptr)) return by_class;
  refuse_model(type, class_name);
}

}  // namespace gs
