// What a family's description and a checkpoint's headers both give: the model's weight matrices.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/args/formats.h"
#include "runtime/base/fields.h"

namespace gs {

// How a module is stored. Formats that no kernel computes keep a name of their own, such as "int3".
struct ModulePrecision {
  std::string weights = {};  // empty: the model's own 16-bit type
  std::string inputs = {};   // what they are rounded to; empty: as is usual for these weights
  int64_t group_size = 0;    // of integers; -1 for whole rows
  bool zero_points = false;
  bool states_group_size = false;  // otherwise one group a row counts as whole rows, as its tensors look the same
  bool act_order = false;
  bool has_fp16_scales = false;  // as far as a checkpoint's headers show

  // How many elements along K share a scale, and so cannot be split between ranks.
  int64_t block_k() const {
    for (const FormatTraits& format : kFormats) {
      if (format.name == weights && format.block > 0) return format.block;
    }
    return group_size > 0 ? group_size : 1;
  }

  bool operator==(const ModulePrecision&) const = default;
};

// Of experts whose matrices differ, which one problem cannot say.
inline constexpr std::string_view kMixedFormats = "a_mix_of_formats";

struct MatrixSize {
  int64_t n = 0;
  int64_t k = 0;
  int64_t batch = 1;

  bool operator==(const MatrixSize&) const = default;
};

// A linear layer, or all routed experts of a layer. For experts, N is the intermediate size and K the hidden one.
struct Module {
  static constexpr int64_t kNoLayer = -1;

  bool is_head() const { return name == "lm_head"; }

  std::vector<std::string> paths;  // within its layer; checkpoints differ in which they use
  int64_t layer = kNoLayer;
  std::string block;  // modules of one block that have the same name are joined along N
  std::string name;   // of the product
  std::string alone;  // its name instead, if nothing joins it
  MatrixSize whole;
  MatrixSize shard;        // one rank's. The head and the experts are split later
  int64_t extra_rows = 0;  // that an engine adds to the joined product
  bool bias = false;
  bool residual = false;     // its output is added to the residual stream
  bool quantized = true;     // false for routers and gates, whatever a checkpoint's lists omit
  bool dequantized = false;  // an engine widens it to 16 bits, to join it
  bool also_apart = false;   // vLLM does not join it, though other engines do
  bool in_tower = false;     // a vision or audio tower
  int64_t experts = 0;
  int64_t top_k = 0;
  bool gated = true;
  Fields epilogue;  // its "nonlinearity" is the config's word, such as "silu"
  std::string activation_key;
  ModulePrecision precision;
};

}  // namespace gs
