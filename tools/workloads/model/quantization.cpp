#include "tools/workloads/model/quantization.h"

#include <nlohmann/json.hpp>

#include "runtime/base/error.h"
#include "tools/workloads/common/text.h"

namespace gs {
namespace {

constexpr int64_t kFp8BlockSize = 128;

ModulePrecision integer_precision(int64_t bits, int64_t group_size, bool zero_points) {
  return {.weights = fmt::format("int{}", bits),
          .inputs = "bf16",
          .group_size = group_size > 0 ? group_size : -1,
          .zero_points = zero_points,
          .states_group_size = true};
}

ModulePrecision blocked_fp8_precision(const std::vector<int64_t>& block) {
  if (block.size() != 2) bad_input("an FP8 block size must be two numbers, such as [128, 128]");
  if (block[0] == kFp8BlockSize && block[1] == kFp8BlockSize) return {"fp8_block"};
  if (block[0] == 1 && block[1] == 32) return {"mxfp8"};
  return {fmt::format("fp8_block_{}x{}", block[0], block[1])};
}

ModulePrecision fp8_precision(const Settings& settings) {
  const std::string encoding = settings.word("fmt");
  if (!encoding.empty() && encoding.find("e4m3") == std::string::npos) return {"fp8_" + encoding};
  return settings.has("weight_block_size") ? blocked_fp8_precision(settings.integers("weight_block_size"))
                                           : ModulePrecision{"fp8"};
}

ModulePrecision modelopt_precision(const Settings& settings) {
  const std::string algorithm = settings.word("quant_algo");
  if (algorithm.empty() || algorithm == "none" || algorithm == "no_quant") return {};
  if (algorithm == "fp8") return {"fp8"};
  if (algorithm == "w8a16_fp8") return {"fp8", "bf16"};
  if (algorithm == "fp8_per_channel_per_token") return {"fp8_row"};
  if (algorithm == "fp8_pb_wo" || algorithm == "fp8_block_scales") return {"fp8_block"};
  if (algorithm == "nvfp4" || algorithm == "nvfp4_awq") return {"nvfp4", "nvfp4"};
  if (algorithm == "w8a16") return integer_precision(8, -1, false);
  if (algorithm == "w4a16_nvfp4") return {"nvfp4"};
  if (algorithm == "w4a8_nvfp4_fp8") return {"nvfp4", "fp8"};
  if (algorithm == "w4a16_mxfp4") return {"mxfp4"};
  if (algorithm == "w4a8_mxfp4_fp8") return {"mxfp4", "fp8"};
  if (algorithm == "w4a16_awq" || algorithm == "int4_awq")
    return integer_precision(4, settings.integer_or("group_size", -1, 128), settings.flag_or("has_zero_point", false));
  return {algorithm};
}

ModulePrecision float8_group_precision(const Settings& weights) {
  const std::string strategy = weights.word("strategy");
  if (strategy == "block") return blocked_fp8_precision(weights.integers("block_structure"));
  if (strategy == "channel") return {"fp8_row"};
  return {weights.has("group_size") ? "mxfp8" : "fp8"};
}

std::string float8_activations(const Settings& inputs) {
  if (inputs.has("group_size")) return "fp8_block";
  return inputs.word("strategy") == "token" ? "fp8_row" : "fp8";
}

// One of the "config_groups" of compressed-tensors.
ModulePrecision group_precision(const Settings& group) {
  if (!group.has("weights")) return {};
  const Settings weights = group.object("weights");
  const Settings inputs = group.object("input_activations");
  const int64_t bits = weights.size("num_bits");
  const int64_t input_bits = inputs.size_or("num_bits", 16);
  const int64_t group_size = weights.integer_or("group_size", -1, -1);
  ModulePrecision precision;
  if (weights.word("type") != "float") {
    precision = integer_precision(bits, group_size, !weights.flag_or("symmetric", true));
    precision.states_group_size = false;
    const Json* order = weights.find("actorder");
    precision.act_order =
        group_size > 0 && order != nullptr && (*order == "group" || *order == "dynamic" || *order == true);
  } else if (bits == 8) {
    precision = float8_group_precision(weights);
  } else if (bits == 4 && (group_size == 16 || group_size == 32)) {
    precision = {group_size == 16 ? "nvfp4" : "mxfp4"};
  } else {
    return {fmt::format("fp{}_in_groups_of_{}", bits, group_size)};
  }
  if (input_bits == 16) {
    precision.inputs = "bf16";
  } else if (inputs.word("type") != "float") {
    // Our symmetric codes could round further than those with a zero point.
    precision.inputs = input_bits == 8 && inputs.flag_or("symmetric", true) ? "int8" : "bf16";
  } else {
    precision.inputs = input_bits == 8 ? float8_activations(inputs) : precision.weights;
  }
  return precision;
}

}  // namespace

Quantization::Quantization(const Settings& settings, const QuantizationContext& context) {
  for (const char* list :
       {"ignore", "ignored_layers", "exclude_modules", "modules_to_not_convert", "llm_int8_skip_modules"}) {
    for (const std::string& pattern : settings.strings(list)) excluded_.add(pattern);
  }
  const std::string method = settings.word("quant_method");
  if (method.starts_with("modelopt") || settings.has("quant_algo")) {
    if (context.own.word("quant_method") == "fp8" && context.own.has("weight_block_size"))
      underlying_ = fp8_precision(context.own);
    read_modelopt(settings);
  } else if (lists_word("compressed-tensors compressed_tensors", method)) {
    read_compressed_tensors(settings, context.tied_lm_head);
  } else if (lists_word("fp8 deepseek_v4_fp8", method)) {
    usual_ = fp8_precision(settings);
    for (const std::string& dtype :
         {context.expert_dtype, settings.word("expert_dtype"), settings.word("store_dtype")}) {
      if (lists_word("fp4 mxfp4", dtype)) usual_for_experts_ = {"mxfp4", "fp8_block"};
    }
  } else if (method == "w4afp8") {
    usual_ = {"fp8_block"};
    usual_for_experts_ = {"int4", "fp8", settings.size_or("group_size", 128)};
  } else if (method == "fbgemm_fp8") {
    usual_ = {"fp8_row"};
  } else if (lists_word("mxfp4 gpt_oss_mxfp4", method)) {
    usual_for_experts_ = {"mxfp4"};
  } else if (lists_word("gptq gptq_marlin auto_gptq auto-round", method) ||
             (method.empty() && settings.has("desc_act"))) {
    read_gptq(settings);
  } else if (lists_word("awq awq_marlin auto_awq", method)) {
    read_awq(settings);
  } else if (!method.empty() || settings.has("bits") || settings.has("load_in_4bit")) {
    usual_ = {method.empty() ? "unnamed_quantisation" : method};
  }
}

void Quantization::read_gptq(const Settings& settings) {
  const auto precision = [&](const Settings& own) {
    ModulePrecision found =
        integer_precision(own.size_or("bits", settings.size("bits")),
                          own.integer_or("group_size", -1, settings.integer_or("group_size", -1, 128)),
                          !own.flag_or("sym", settings.flag_or("sym", true)));
    found.act_order = own.flag_or("desc_act", settings.flag_or("desc_act", false)) && found.group_size > 0 &&
                      !settings.flag_or("static_groups", false);
    return found;
  };
  usual_ = precision(settings);
  lm_head_too_ = settings.flag_or("lm_head", false);
  targets_reach_lm_head_ = lm_head_too_;
  for (const auto& [rule, own] : settings.objects("dynamic")) {
    const bool excludes = rule.starts_with("-:");
    target("re:" + rule.substr(excludes || rule.starts_with("+:") ? 2 : 0),
           excludes ? ModulePrecision() : precision(own));
  }
  if (!settings.has("modules_in_block_to_quantize")) return;
  candidates_.emplace();
  for (const std::string& module : settings.strings("modules_in_block_to_quantize")) candidates_->add(module);
}

void Quantization::read_awq(const Settings& settings) {
  usual_ = integer_precision(settings.size("bits"), settings.integer_or("group_size", -1, 128),
                             settings.flag_or("zero_point", true));
  lm_head_too_ = settings.flag_or("lm_head", false);
}

// Its "config_groups" can disagree with "quantized_layers", which are what the tensors follow.
void Quantization::read_modelopt(const Settings& settings) {
  usual_ = underlying_;
  if (settings.word("quant_algo") != "mixed_precision") {
    usual_ = modelopt_precision(settings);
    return;
  }
  if (!settings.has("quantized_layers"))
    bad_input(R"("quant_algo" is MIXED_PRECISION, but "quantized_layers" is missing)");
  for (const auto& [module, own] : settings.objects("quantized_layers")) target(module, modelopt_precision(own));
}

void Quantization::read_compressed_tensors(const Settings& settings, bool tied_lm_head) {
  lm_head_too_ = !tied_lm_head;
  for (const auto& [name, group] : settings.objects("config_groups")) {
    const ModulePrecision precision = group_precision(group);
    for (const std::string& pattern : group.strings("targets")) {
      if (pattern == "Linear") {
        usual_ = precision;
      } else {
        target(pattern, precision);
      }
    }
  }
}

void Quantization::target(std::string_view pattern, const ModulePrecision& precision) {
  if (targeted_.empty() || targeted_.back() != precision) targeted_.push_back(precision);
  targets_.add(pattern, targeted_.size() - 1);
}

ModulePrecision Quantization::of(const std::vector<std::string>& spellings, ModuleRole role) const {
  if (excluded_.match(spellings)) return role == ModuleRole::kLmHead ? ModulePrecision() : underlying_;
  if (role == ModuleRole::kLmHead ? !targets_reach_lm_head_ : candidates_ && !candidates_->match(spellings)) return {};
  if (const auto position = targets_.match(spellings)) return targeted_[*position];
  if (role == ModuleRole::kExpert) return usual_for_experts_.value_or(usual_);
  return role == ModuleRole::kLinear || lm_head_too_ ? usual_ : ModulePrecision();
}

}  // namespace gs
