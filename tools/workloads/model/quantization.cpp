#include "tools/workloads/model/quantization.h"

#include <nlohmann/json.hpp>

#include "runtime/base/error.h"

namespace gs {
namespace {

constexpr int64_t kFp8BlockSize = 128;
constexpr const char* kActOrderNote =
    "the checkpoint orders K by activation, which packing refuses: the engine must sort the weights and permute each "
    "input";

ModulePrecision integer_precision(int64_t bits, int64_t group_size, bool zero_points) {
  if (bits != 4) return {fmt::format("int{}", bits)};
  return {.weights = "int4", .group_size = group_size > 0 ? group_size : -1, .zero_points = zero_points};
}

ModulePrecision blocked_fp8_precision(const std::vector<int64_t>& block) {
  if (block.size() != 2) bad_input("an FP8 block size must be two numbers, such as [128, 128]");
  if (block[0] == kFp8BlockSize && block[1] == kFp8BlockSize) return {"fp8_block"};
  return {fmt::format("fp8_block_{}x{}", block[0], block[1])};
}

ModulePrecision modelopt_precision(const Settings& settings) {
  const std::string algorithm = settings.word("quant_algo");
  if (algorithm.empty() || algorithm == "none" || algorithm == "no_quant") return {};
  if (algorithm == "fp8") return {"fp8"};
  if (algorithm == "fp8_per_channel_per_token") return {"fp8_row"};
  if (algorithm == "fp8_pb_wo" || algorithm == "fp8_block_scales") return {"fp8_block"};
  if (algorithm == "nvfp4" || algorithm == "nvfp4_awq") return {"nvfp4", "nvfp4"};
  if (algorithm == "w4a16_nvfp4") return {"nvfp4"};
  if (algorithm == "w4a8_nvfp4_fp8") return {"nvfp4", "fp8"};
  if (algorithm == "w4a16_mxfp4") return {"mxfp4"};
  if (algorithm == "w4a8_mxfp4_fp8") return {"mxfp4", "fp8"};
  if (algorithm == "w4a16_awq" || algorithm == "int4_awq")
    return integer_precision(4, settings.integer_or("group_size", -1, 128), settings.flag_or("has_zero_point", false));
  bad_input("the ModelOpt \"quant_algo\" \"{:.80}\" is not a format that gemmsmith computes", algorithm);
}

ModulePrecision float8_group_precision(const Settings& weights) {
  const std::string strategy = weights.word("strategy");
  if (strategy == "block") return blocked_fp8_precision(weights.integers("block_structure"));
  if (strategy == "channel") return {"fp8_row"};
  return {weights.has("group_size") ? "mxfp8" : "fp8"};
}

std::string float8_activations(const Settings& inputs) {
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
  } else if (bits == 8) {
    precision = float8_group_precision(weights);
    const std::string activations = input_bits == 16 ? "bf16" : float8_activations(inputs);
    precision.activations = activations;
    return precision;
  } else if (bits == 4 && (group_size == 16 || group_size == 32)) {
    precision = {group_size == 16 ? "nvfp4" : "mxfp4"};
  } else {
    bad_input("{}-bit floats in groups of {} are not a format that gemmsmith computes", bits, group_size);
  }
  if (input_bits == 16) return precision;
  if (inputs.word("type") != "float") {
    precision.activations = fmt::format("int{}", input_bits);
  } else if (input_bits == 8) {
    precision.activations = float8_activations(inputs);
  } else {
    precision.activations = precision.weights;
  }
  return precision;
}

}  // namespace

int64_t ModulePrecision::block_k() const {
  if (weights == "fp8_block") return kFp8BlockSize;
  if (weights == "nvfp4") return 16;
  if (weights == "mxfp4") return 32;
  return group_size > 0 ? group_size : 1;
}

Quantization::Quantization(const Settings& settings, bool tied_lm_head) {
  for (const char* list : {"ignore", "ignored_layers", "exclude_modules", "modules_to_not_convert"}) {
    for (const std::string& pattern : settings.strings(list)) excluded_.add(pattern);
  }
  const std::string method = settings.word("quant_method");
  if (method.starts_with("modelopt") || settings.has("quant_algo")) {
    read_modelopt(settings);
  } else if (method == "compressed-tensors" || method == "compressed_tensors") {
    read_compressed_tensors(settings, tied_lm_head);
  } else if (method == "fp8") {
    read_fp8(settings);
  } else if (method == "fbgemm_fp8") {
    usual_ = {"fp8_row"};
  } else if (method == "mxfp4") {
    usual_ = {"mxfp4"};
    experts_only_ = true;
  } else if (method == "gptq" || (method.empty() && settings.has("desc_act"))) {
    read_gptq(settings);
  } else if (method == "awq") {
    read_awq(settings);
  } else if (!method.empty() || settings.has("bits") || settings.has("load_in_4bit")) {
    bad_input(
        "the \"quant_method\" \"{:.80}\" is unknown; known are awq, compressed-tensors, fbgemm_fp8, fp8, gptq, "
        "modelopt and mxfp4",
        method);
  }
}

void Quantization::read_fp8(const Settings& settings) {
  const std::string encoding = settings.word("fmt");
  if (!encoding.empty() && !encoding.starts_with("e4m3"))
    bad_input("the FP8 \"fmt\" is \"{:.80}\", but gemmsmith computes e4m3 alone", encoding);
  const bool blocked = settings.has("weight_block_size");
  usual_ = blocked ? blocked_fp8_precision(settings.integers("weight_block_size")) : ModulePrecision{"fp8"};
}

void Quantization::read_gptq(const Settings& settings) {
  const auto precision = [&](const Settings& own) {
    return integer_precision(own.size_or("bits", settings.size("bits")),
                             own.integer_or("group_size", -1, settings.integer_or("group_size", -1, 128)),
                             !own.flag_or("sym", settings.flag_or("sym", true)));
  };
  usual_ = precision(settings);
  lm_head_too_ = settings.flag_or("lm_head", false);
  targets_reach_lm_head_ = lm_head_too_;
  for (const auto& [rule, own] : settings.objects("dynamic")) {
    const bool excludes = rule.starts_with("-:");
    target("re:" + rule.substr(excludes || rule.starts_with("+:") ? 2 : 0),
           excludes ? ModulePrecision() : precision(own));
  }
  if (settings.flag_or("desc_act", false) && usual_.group_size > 0) notes_.emplace_back(kActOrderNote);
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
    const Json* order = group.object("weights").find("actorder");
    if (order != nullptr && (*order == "group" || *order == "dynamic" || *order == true)) notes_ = {kActOrderNote};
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
  if (excluded_.match(spellings)) return {};
  if (role == ModuleRole::kLmHead ? !targets_reach_lm_head_ : candidates_ && !candidates_->match(spellings)) return {};
  if (const auto position = targets_.match(spellings)) return targeted_[*position];
  const bool takes_usual = role == ModuleRole::kLmHead ? lm_head_too_ : role == ModuleRole::kExpert || !experts_only_;
  return takes_usual ? usual_ : ModulePrecision();
}

}  // namespace gs
