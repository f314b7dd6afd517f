#include "runtime/base/error.h"
#include "tools/workloads/model/blocks.h"

namespace gs {
namespace {

bool has_delta_net(const ModelFamily& family) {
  return family.attention == AttentionKind::kDeltaNet || family.attention == AttentionKind::kFusedDeltaNet;
}

int64_t head_size(const Decoder& decoder, int64_t heads) {
  for (const char* key : {"head_dim", "kv_channels"}) {
    if (decoder.config.has(key)) return decoder.config.size(key);
  }
  if (decoder.family.head_dim != 0) return decoder.family.head_dim;
  if (decoder.hidden % heads != 0)
    bad_input("\"head_dim\" is missing, and {} heads do not divide the hidden size {}", heads, decoder.hidden);
  return decoder.hidden / heads;
}

// With more ranks than key and value heads, each head is repeated.
int64_t kv_heads_per_rank(const Decoder& decoder, int64_t heads, int64_t tp) {
  const int64_t total =
      decoder.config.size_or("num_key_value_heads", decoder.family.kv_heads != 0 ? decoder.family.kv_heads : heads);
  if (total % tp != 0 && tp % total != 0)
    bad_input("--tp {0} cannot split the model: of {0} and its {1} key-value heads, neither divides the other", tp,
              total);
  return std::max<int64_t>(1, total / tp);
}

void add_grouped_attention(const Decoder& decoder, const Layers& layers, RankProblems& rank) {
  if (layers.empty()) return;
  const Settings& config = decoder.config;
  const int64_t heads = decoder.size_or_usual("num_attention_heads", decoder.family.heads);
  const int64_t size = head_size(decoder, heads);
  const int64_t q = rank.share(heads, "its attention heads") * size;
  const int64_t kv = kv_heads_per_rank(decoder, heads, rank.tp()) * size;
  const bool bias = config.flag_or("attention_bias", decoder.family.experts == ExpertKind::kGptOss);
  const bool qkv_bias = config.flag_or("qkv_bias", bias || decoder.family.qkv_bias);
  if (decoder.family.attention == AttentionKind::kLegacyQwen) {
    rank.add({"qkv", {{"attn.c_attn", q + 2 * kv}}, decoder.hidden, SplitSide::kN, qkv_bias}, layers);
    rank.add({"o", {{"attn.c_proj", decoder.hidden}}, q, SplitSide::kK}, layers);
    return;
  }
  const int64_t gated_q = config.flag_or("attn_output_gate", has_delta_net(decoder.family)) ? 2 * q : q;
  const std::vector<Linear::Part> qkv = {
      {"self_attn.q_proj", gated_q}, {"self_attn.k_proj", kv}, {"self_attn.v_proj", kv}};
  rank.add({"qkv", qkv, decoder.hidden, SplitSide::kN, qkv_bias}, layers);
  rank.add({"o", {{"self_attn.o_proj", decoder.hidden}}, q, SplitSide::kK, bias}, layers);
}

// DeepSeek-V3.2 picks the keys that each query sees with a small attention of its own, which every rank repeats.
void add_indexer(const Decoder& decoder, const Layers& layers, RankProblems& rank) {
  const int64_t heads = decoder.config.size("index_n_heads");
  const int64_t size = decoder.config.size("index_head_dim");
  rank.add({"index_q", {{"self_attn.indexer.wq_b", heads * size}}, decoder.config.size("q_lora_rank")}, layers);
  rank.add({"index_k", {{"self_attn.indexer.wk", size}}, decoder.hidden}, layers);
  rank.add({.name = "index_weights", .parts = {{"", heads}}, .k = decoder.hidden, .quantisable = false}, layers);
}

void add_latent_attention(const Decoder& decoder, const Layers& layers, RankProblems& rank) {
  const Settings& config = decoder.config;
  const int64_t heads = rank.share(config.size("num_attention_heads"), "its attention heads");
  const int64_t nope = config.size("qk_nope_head_dim");
  const int64_t rope = config.size("qk_rope_head_dim");
  const int64_t value = config.size("v_head_dim");
  const int64_t kv_rank = config.size("kv_lora_rank");
  const int64_t q_rank = config.integer_or("q_lora_rank", 0, 0);
  const bool bias = config.flag_or("attention_bias", false);
  const Linear::Part kv_a = {"self_attn.kv_a_proj_with_mqa", kv_rank + rope};
  if (q_rank > 0) {
    rank.add({"qkv_a", {{"self_attn.q_a_proj", q_rank}, kv_a}, decoder.hidden, SplitSide::kNone, bias}, layers);
    rank.add({"q_b", {{"self_attn.q_b_proj", heads * (nope + rope)}}, q_rank, SplitSide::kN}, layers);
  } else {
    rank.add({"q", {{"self_attn.q_proj", heads * (nope + rope)}}, decoder.hidden, SplitSide::kN}, layers);
    rank.add({"kv_a", {kv_a}, decoder.hidden, SplitSide::kNone, bias}, layers);
  }
  rank.add({"kv_b", {{"self_attn.kv_b_proj", heads * (nope + value)}}, kv_rank, SplitSide::kN}, layers);
  rank.add({"o", {{"self_attn.o_proj", decoder.hidden}}, heads * value, SplitSide::kK, bias}, layers);
  if (config.has("index_n_heads")) add_indexer(decoder, layers, rank);
}

void add_delta_net(const Decoder& decoder, const Layers& layers, RankProblems& rank) {
  if (layers.empty()) return;
  const Settings& config = decoder.config;
  const int64_t key_heads = rank.share(config.size("linear_num_key_heads"), "its linear-attention key heads");
  const int64_t value_heads = rank.share(config.size("linear_num_value_heads"), "its linear-attention value heads");
  const int64_t keys = key_heads * config.size("linear_key_head_dim");
  const int64_t values = value_heads * config.size("linear_value_head_dim");
  std::vector<Linear::Part> qkvz = {{"linear_attn.in_proj_qkv", 2 * keys + values}, {"linear_attn.in_proj_z", values}};
  std::vector<Linear::Part> ba = {{"linear_attn.in_proj_b", value_heads}, {"linear_attn.in_proj_a", value_heads}};
  if (decoder.family.attention == AttentionKind::kFusedDeltaNet) {
    qkvz = {{"linear_attn.in_proj_qkvz", 2 * (keys + values)}};
    ba = {{"linear_attn.in_proj_ba", 2 * value_heads}};
  }
  rank.add({"gdn_qkvz", qkvz, decoder.hidden, SplitSide::kN}, layers);
  // Its few rows lie within one block of scales, which every rank can keep.
  rank.add({"gdn_ba", ba, decoder.hidden}, layers);
  rank.add({"gdn_out", {{"linear_attn.out_proj", decoder.hidden}}, values, SplitSide::kK}, layers);
}

Layers linear_attention_layers(const Decoder& decoder) {
  if (!has_delta_net(decoder.family)) return {};
  const std::vector<std::string> types = decoder.config.strings("layer_types");
  if (types.empty()) {
    const int64_t interval = decoder.config.size_or("full_attention_interval", 4);
    return decoder.layers_where([&](int64_t layer) { return (layer + 1) % interval != 0; });
  }
  if (std::ssize(types) < decoder.layer_count)
    bad_input(R"("layer_types" names {} layers, but "num_hidden_layers" is {})", types.size(), decoder.layer_count);
  return decoder.layers_where([&](int64_t layer) {
    if (types[layer] != "linear_attention" && types[layer] != "full_attention")
      bad_input(R"("layer_types" holds "{:.80}", but must hold linear_attention or full_attention)", types[layer]);
    return types[layer] == "linear_attention";
  });
}

}  // namespace

void add_attention(const Decoder& decoder, RankProblems& rank) {
  const Layers linear = linear_attention_layers(decoder);
  const Layers full = decoder.layers_except(linear);
  if (decoder.family.attention == AttentionKind::kLatent) {
    add_latent_attention(decoder, full, rank);
  } else {
    add_grouped_attention(decoder, full, rank);
  }
  add_delta_net(decoder, linear, rank);
}

}  // namespace gs
