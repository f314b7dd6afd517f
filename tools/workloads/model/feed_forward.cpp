#include "runtime/base/error.h"
#include "tools/workloads/model/blocks.h"

namespace gs {
namespace {

struct GatedMlp {
  std::string name_prefix;
  std::string module;
  int64_t intermediate;
  bool bias = false;
};

std::string gated_nonlinearity(const Decoder& decoder) {
  const char* key = decoder.config.has("hidden_activation") ? "hidden_activation" : "hidden_act";
  const std::string name = decoder.config.has(key) ? decoder.config.word(key) : std::string(decoder.family.activation);
  if (name == "silu" || name == "swish") return "swiglu";
  if (name == "gelu") return "geglu";
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return "geglu_tanh";
  bad_input(R"("{}" is "{:.80}", but only silu, gelu and gelu_pytorch_tanh can be fused into a product)", key, name);
}

void add_gated_mlp(const Decoder& decoder, const GatedMlp& mlp, const Layers& layers, RankProblems& rank) {
  const bool is_legacy = decoder.family.attention == AttentionKind::kLegacyQwen;
  const auto module = [&](const char* usual, const char* legacy) { return mlp.module + (is_legacy ? legacy : usual); };
  const int64_t width = rank.share(mlp.intermediate, fmt::format("the intermediate size of {}", mlp.module));
  const std::vector<Linear::Part> gate_up = {{module(".gate_proj", ".w2"), width}, {module(".up_proj", ".w1"), width}};
  const Linear::Part down = {module(".down_proj", ".c_proj"), decoder.hidden};
  Linear first = {mlp.name_prefix + "gate_up", gate_up, decoder.hidden, SplitSide::kN, mlp.bias};
  if (rank.fuses_activation()) first.epilogue.set("nonlinearity", gated_nonlinearity(decoder));
  rank.add(first, layers);
  rank.add({mlp.name_prefix + "down", {down}, width, SplitSide::kK, mlp.bias}, layers);
}

void add_dense_mlp(const Decoder& decoder, const Layers& layers, RankProblems& rank) {
  if (layers.empty()) return;
  const bool is_llama4 = decoder.family.experts == ExpertKind::kLlama4;
  int64_t intermediate = decoder.config.size(is_llama4 ? "intermediate_size_mlp" : "intermediate_size");
  if (decoder.family.attention == AttentionKind::kLegacyQwen) intermediate = ceil_div(intermediate, 2);
  const bool bias = decoder.config.flag_or("mlp_bias", false);
  add_gated_mlp(decoder, {"", is_llama4 ? "feed_forward" : "mlp", intermediate, bias}, layers, rank);
}

int64_t expert_count(const Settings& config) {
  for (const char* key : {"num_experts", "num_local_experts", "n_routed_experts"}) {
    if (config.has(key)) return config.integer_or(key, 0, 0);
  }
  bad_input(R"(none of "num_experts", "num_local_experts" and "n_routed_experts" is given)");
}

Layers expert_layers(const Decoder& decoder) {
  const Settings& config = decoder.config;
  const ExpertKind kind = decoder.family.experts;
  if (kind == ExpertKind::kNone || expert_count(config) == 0) return {};
  if (kind == ExpertKind::kDeepSeek) {
    const int64_t first = config.integer_or("first_k_dense_replace", 0, 0);
    const int64_t step = config.size_or("moe_layer_freq", 1);
    return decoder.layers_where([&](int64_t layer) { return layer >= first && layer % step == 0; });
  }
  const bool is_llama4 = kind == ExpertKind::kLlama4;
  Layers listed = config.integers(is_llama4 ? "moe_layers" : "mlp_only_layers");
  std::sort(listed.begin(), listed.end());
  const auto is_listed = [&](int64_t layer) { return std::binary_search(listed.begin(), listed.end(), layer); };
  if (is_llama4 && config.has("moe_layers")) return decoder.layers_where(is_listed);
  const int64_t step = config.size_or(is_llama4 ? "interleave_moe_layer_step" : "decoder_sparse_step", 1);
  return decoder.layers_where([&](int64_t layer) { return (layer + 1) % step == 0 && !is_listed(layer); });
}

std::vector<std::string> expert_modules(ExpertKind kind) {
  if (kind == ExpertKind::kGptOss) return {"mlp.experts.gate_up_proj", "mlp.experts.down_proj"};
  if (kind == ExpertKind::kMixtral)
    return {"block_sparse_moe.experts.0.w1", "block_sparse_moe.experts.0.w3", "block_sparse_moe.experts.0.w2"};
  const std::string first = kind == ExpertKind::kLlama4 ? "feed_forward.experts.0." : "mlp.experts.0.";
  return {first + "gate_proj", first + "up_proj", first + "down_proj"};
}

Fields expert_epilogue(const Decoder& decoder) {
  // Its config says silu, but the model clamps both halves and shifts the linear one.
  if (decoder.family.experts == ExpertKind::kGptOss) {
    return {{"bias", true},
            {"gate_order", "interleaved"},
            {"gate_alpha", 1.702},
            {"gate_beta", 1.0},
            {"limit", decoder.config.number_or("swiglu_limit", 7)}};
  }
  Fields epilogue = {{"nonlinearity", gated_nonlinearity(decoder)}};
  if (decoder.family.experts == ExpertKind::kLlama4) epilogue.set("weight_on_input", true);
  return epilogue;
}

void add_shared_expert(const Decoder& decoder, int64_t expert_size, const Layers& layers, RankProblems& rank) {
  const Settings& config = decoder.config;
  GatedMlp mlp = {"shared_", "", 0};
  if (decoder.family.experts == ExpertKind::kLlama4) {
    mlp = {"shared_", "feed_forward.shared_expert", expert_size};
  } else if (decoder.family.experts == ExpertKind::kDeepSeek) {
    mlp = {"shared_", "mlp.shared_experts", config.integer_or("n_shared_experts", 0, 0) * expert_size};
  } else if (decoder.family.experts == ExpertKind::kQwen) {
    mlp = {"shared_", "mlp.shared_expert", config.integer_or("shared_expert_intermediate_size", 0, 0)};
  }
  if (mlp.intermediate == 0) return;
  add_gated_mlp(decoder, mlp, layers, rank);
  if (decoder.family.experts == ExpertKind::kQwen)
    rank.add({.name = "shared_gate", .parts = {{"", 1}}, .k = decoder.hidden, .quantisable = false}, layers);
}

void add_mixture(const Decoder& decoder, const Layers& layers, RankProblems& rank) {
  if (layers.empty()) return;
  const Settings& config = decoder.config;
  const ExpertKind kind = decoder.family.experts;
  const bool is_gpt_oss = kind == ExpertKind::kGptOss;
  const bool has_own_size = kind == ExpertKind::kQwen || kind == ExpertKind::kDeepSeek;
  const bool has_short_key = config.has("experts_per_token") && !config.has("num_experts_per_tok");
  const RoutedExperts experts = {
      .modules = expert_modules(kind),
      .experts = expert_count(config),
      .top_k = config.size(has_short_key ? "experts_per_token" : "num_experts_per_tok"),
      .hidden = decoder.hidden,
      .intermediate = config.size(has_own_size ? "moe_intermediate_size" : "intermediate_size"),
      .pads_to_blocks = is_gpt_oss,
      .epilogue = expert_epilogue(decoder)};
  rank.add({.name = "router",
            .parts = {{"", experts.experts}},
            .k = decoder.hidden,
            .bias = is_gpt_oss,
            .quantisable = false},
           layers);
  add_shared_expert(decoder, experts.intermediate, layers, rank);
  rank.add(experts, layers);
}

}  // namespace

void add_feed_forward(const Decoder& decoder, RankProblems& rank) {
  const Layers sparse = expert_layers(decoder);
  add_dense_mlp(decoder, decoder.layers_except(sparse), rank);
  add_mixture(decoder, sparse, rank);
}

}  // namespace gs
