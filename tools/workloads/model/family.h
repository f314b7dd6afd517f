#pragma once

#include <cstdint>
#include <string_view>

#include "tools/workloads/model/settings.h"

namespace gs {

enum class AttentionKind {
  kGrouped,        // query heads that share key and value heads
  kLatent,         // DeepSeek's low-rank projections
  kDeltaNet,       // most layers linear, with four input projections; the others grouped, with an output gate
  kFusedDeltaNet,  // likewise, with two input projections
  kLegacyQwen,     // one projection for q, k and v; "intermediate_size" counts both halves of the MLP
};

enum class ExpertKind { kNone, kMixtral, kQwen, kDeepSeek, kGptOss, kLlama4 };

// Models that share their linear layers. The values are those that transformers gives a config that omits them.
struct ModelFamily {
  std::string_view model_types;  // separated by spaces; each also stands for itself with "_text" appended
  std::string_view classes;      // likewise, without "ForCausalLM" and the like, in lower case
  AttentionKind attention = AttentionKind::kGrouped;
  ExpertKind experts = ExpertKind::kNone;
  bool qkv_bias = false;  // although no key says so
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t vocabulary = 0;
  std::string_view activation = "silu";
};

struct ModelIdentity {
  const ModelFamily* family;
  bool has_lm_head;  // embedding and reward models have none
};

// `text` is the language model's part of `config`. Throws bad input, naming what it found, for any other model.
ModelIdentity identify_model(const Settings& config, const Settings& text);

}  // namespace gs
