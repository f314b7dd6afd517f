#include "tools/workloads/model/rank_problems.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/base/checked.h"
#include "runtime/base/error.h"
#include "runtime/ops/checkpoint/formats.h"
#include "runtime/ops/common/words.h"
#include "runtime/tactic/bucket_ends.h"
#include "tools/workloads/common/text.h"

namespace gs {
namespace {

// The LM head sees one token of each sequence in the batch, not the whole prompt. This is vLLM's largest batch.
constexpr int64_t kMostSampledTokens = 1024;

constexpr int64_t kVocabularyPadding = 64;
constexpr size_t kMaxModelProblems = 10'000;

using Parts = std::vector<const Module*>;

// From the word in a config. One that we lack stays as it is, for the message that skips its layer.
std::string nonlinearity_named(const std::string& activation, bool gated) {
  if (lists_word("silu swish", activation)) return gated ? "swiglu" : "silu";
  if (activation == "gelu") return gated ? "geglu" : "gelu";
  if (lists_word("gelu_pytorch_tanh gelu_new gelu_tanh", activation)) return gated ? "geglu_tanh" : "gelu_tanh";
  return gated ? "gated_" + activation : activation;
}

Fields epilogue_of(const Module& module) {
  Fields epilogue = module.epilogue;
  if (const Value* activation = module.epilogue.find("nonlinearity"))
    epilogue.set("nonlinearity", nonlinearity_named(ascii_lower(trim_blanks(to_text(*activation))), module.gated));
  return epilogue;
}

void set_all(Fields& fields, const Fields& more) {
  for (const auto& [name, value] : more) fields.set(name, value);
}

ModulePrecision served_precision(const Module& module) {
  return module.dequantized ? ModulePrecision() : module.precision;
}

std::string part_name(const Module& module) {
  const std::string& path = module.paths.front();
  return module.name + "." + path.substr(path.rfind('.') + 1);
}

bool splits_a_group(const Module& module) {
  return module.shard.k != module.whole.k && module.shard.k % module.precision.block_k() != 0;
}

// Modules of one block that have one name and input, in the order of their first.
std::vector<Parts> joined_modules(const std::vector<Module>& modules) {
  std::vector<Parts> products;
  std::map<std::tuple<std::string, std::string, int64_t, int64_t>, size_t> positions;
  for (const Module& module : modules) {
    const auto [place, is_new] =
        positions.try_emplace({module.block, module.name, module.whole.k, module.whole.batch}, products.size());
    if (is_new) products.emplace_back();
    products[place->second].push_back(&module);
  }
  return products;
}

class RankProblems {
 public:
  RankProblems(const Deployment& deployment, const std::string& dtype, Workload& workload)
      : deployment_(deployment), dtype_(dtype), workload_(workload) {}

  // Every rank repeats a shared expert or a tower's block that is too narrow to split.
  void keep_narrow_blocks_whole(std::vector<Module>& modules) {
    std::set<std::string> blocks;
    for (const Module& module : modules) {
      if (!splits_a_group(module) || !(module.in_tower || module.name.starts_with("shared_"))) continue;
      blocks.insert(module.block);
      note(fmt::format("{} is not split, as --tp {} would cut a quantisation group", module.name, deployment_.tp));
    }
    for (Module& module : modules) {
      if (blocks.contains(module.block)) module.shard = module.whole;
    }
  }

  void add(const Parts& parts) {
    const Module& first = *parts.front();
    const auto is_like_first = [&](const Module* part) { return served_precision(*part) == served_precision(first); };
    if (first.experts > 0) {
      for (const Module* experts : parts) add_experts(*experts);
    } else if (first.is_head()) {
      add_head(first);
    } else if (std::ranges::all_of(parts, is_like_first)) {
      add_linear(parts.size() == 1 && !first.alone.empty() ? first.alone : first.name, parts);
    } else {
      for (const Module* part : parts) add_linear(part_name(*part), {part});
    }
  }

 private:
  void note(const std::string& text) {
    if (std::ranges::find(workload_.notes, text) == workload_.notes.end()) workload_.notes.push_back(text);
  }

  Fields format_fields(const ModulePrecision& precision, int64_t k, bool is_moe) const {
    const bool is_whole_rows = precision.group_size < 0 || (!precision.states_group_size && precision.group_size >= k);
    std::string weights = precision.weights.empty() ? dtype_ : precision.weights;
    if (weights == "int8" && precision.group_size > 0 && !is_whole_rows) weights = "int8_group";
    Fields layer = {{"weights", weights}, {"dtype", dtype_}, {"experts", is_moe}};
    const bool is_act_order = precision.act_order && !is_whole_rows;
    if (!precision.inputs.empty()) layer.set("inputs", is_act_order ? dtype_ : precision.inputs);
    Fields fields;
    try {
      const ProblemFormats formats = formats_for_checkpoint(layer);
      fields = {{"weights", word_of(formats.weights)}, {"activations", word_of(formats.activations)}};
      if (is_moe) fields.set("rounding", word_of(formats.rounding));
    } catch (const Error&) {
      return {{"weights", precision.weights}};  // no format of ours, which making the problem will say
    }
    if (!is_moe) fields.set("output", dtype_);
    if (precision.group_size != 0) fields.set("group_size", is_whole_rows ? -1 : precision.group_size);
    if (precision.zero_points) fields.set("zero_points", true);
    if (precision.has_fp16_scales) fields.set("scale_format", "fp16");
    if (is_act_order) fields.set("act_order", true);
    return fields;
  }

  WorkItem product(const std::string& name, const Module& module, int64_t n, bool bias) const {
    Fields fields = {{"op", "gemm"}, {"n", n}, {"k", module.shard.k}, {"constant_weights", true}};
    if (module.shard.batch > 1) fields.set("batch", module.shard.batch);
    set_all(fields, format_fields(served_precision(module), module.shard.k, false));
    if (bias) fields.set("bias", "channel");
    return {.name = name,
            .fields = fields,
            .m = default_bucket_ends(fields, kDefaultMostTokens),
            .is_beside_decoder = module.in_tower || module.dequantized || !module.quantized || name == "gdn_ba"};
  }

  void add_linear(const std::string& name, const Parts& parts) {
    const Module& first = *parts.front();
    if (splits_a_group(first)) {
      bad_input(
          "--tp {} cannot split the model: it leaves {} with K = {}, which splits a quantisation group of {}; use a "
          "smaller --tp",
          deployment_.tp, name, first.shard.k, first.precision.block_k());
    }
    int64_t n = 0;
    for (const Module* part : parts) n += part->shard.n + (parts.size() > 1 ? part->extra_rows : 0);
    const bool bias = std::ranges::any_of(parts, &Module::bias);
    WorkItem item = product(name, first, n, bias);

    // One rank alone adds the bias of a product that is split along K, or the residual.
    if (bias && first.shard.k != first.whole.k) item.variants.push_back({{{"bias", "none"}}});
    if (first.residual && !first.in_tower) item.variants.push_back({{{"bias", "element"}}});
    if (first.residual && !first.in_tower) add_norms(first, item);
    const bool is_fused = name.ends_with("gate_up") && fuse_activation(first, item);
    if (parts.size() > 1 && (std::ranges::any_of(parts, &Module::also_apart) || (deployment_.tp == 1 && !is_fused)))
      add_parts_as_variants(parts, item);
    count(std::move(item));
  }

  // Of the residual stream that this product adds to, for the product after.
  void add_norms(const Module& module, WorkItem& item) const {
    for (const bool residual : {false, true}) {
      item.variants.push_back({{{"op", "norm"},
                                {"name", "norm"},
                                {"k", module.whole.n},
                                {"input", dtype_},
                                {"output", dtype_},
                                {"residual", residual}}});
    }
  }

  // Returns whether swap_layers fuses it too, which it does for a plain activation alone.
  bool fuse_activation(const Module& gate, WorkItem& item) const {
    const Fields epilogue = epilogue_of(gate);
    if (!epilogue.has("nonlinearity")) return false;
    const bool is_known = !epilogue.text("nonlinearity").starts_with("gated_");
    if (!deployment_.fuses_activation) {
      if (is_known) item.variants.push_back({epilogue});
      return is_known && epilogue == Fields{{"nonlinearity", epilogue.text("nonlinearity")}};
    }
    if (!is_known) {
      bad_input(R"("{}" is "{:.80}", but only silu, gelu and gelu_pytorch_tanh can be fused into a product)",
                gate.activation_key, to_text(*gate.epilogue.find("nonlinearity")));
    }
    set_all(item.fields, epilogue);
    return true;
  }

  // transformers keeps apart much of what vLLM joins.
  void add_parts_as_variants(const Parts& parts, WorkItem& item) const {
    for (const Module* part : parts) {
      Fields changes = {{"name", part_name(*part)}, {"n", part->shard.n}};
      if (item.fields.has("nonlinearity")) changes.set("nonlinearity", "none");
      if (item.fields.has("bias") && !part->bias) changes.set("bias", "none");
      if (part->precision != served_precision(*part))
        set_all(changes, format_fields(part->precision, part->shard.k, false));
      item.variants.push_back({std::move(changes)});
    }
  }

  void add_head(const Module& head) {
    const int64_t padded = round_up(head.whole.n, kVocabularyPadding).value();
    if (padded % deployment_.tp != 0) {
      bad_input(
          "--tp {0} cannot split the model: {0} does not divide {1} (the vocabulary, padded to a multiple of {2})",
          deployment_.tp, padded, kVocabularyPadding);
    }
    WorkItem item = product(head.name, head, padded / deployment_.tp, head.bias);
    item.m = default_bucket_ends(item.fields, kMostSampledTokens);
    item.is_beside_decoder = true;
    item.variants.push_back({{{"output", "fp32"}}});
    if (deployment_.tp == 1 && padded != head.whole.n) {
      item.variants.push_back({{{"n", head.whole.n}}});
      item.variants.push_back({{{"n", head.whole.n}, {"output", "fp32"}}});
    }
    count(std::move(item));
  }

  // Expert parallelism takes its ranks from the tensor-parallel group, if there is one.
  int64_t intermediate_per_rank(const Module& experts) {
    const auto [tp, ep] = std::pair(deployment_.tp, deployment_.ep);
    if (tp % ep != 0 && ep % tp != 0)
      bad_input("--tp {} and --ep {} cannot go together: one must divide the other", tp, ep);
    const int64_t ranks = std::max<int64_t>(1, tp / ep);
    if (experts.whole.n % ranks != 0) {
      bad_input("--tp {} cannot split the model: {} does not divide {} (the experts' intermediate size); use --ep", tp,
                ranks, experts.whole.n);
    }
    // FP8 blocks may be cut short, but packed weights come in whole groups.
    const int64_t share = experts.whole.n / ranks;
    const int64_t group = experts.precision.weights == "fp8_block" ? 1 : experts.precision.block_k();
    if (ranks == 1 || share % group == 0) return share;
    note(fmt::format("each rank's {} of an expert's intermediate size are padded to whole groups of {}", share, group));
    return round_up(share, group).value();
  }

  void add_experts(const Module& experts) {
    if (experts.top_k > experts.experts)
      bad_input("each token takes {} experts, but there are only {}", experts.top_k, experts.experts);
    if (experts.experts % deployment_.ep != 0)
      bad_input("--ep {0} cannot split the model: {0} does not divide its {1} experts", deployment_.ep,
                experts.experts);
    const int64_t intermediate = intermediate_per_rank(experts);
    Fields fields = {{"op", "moe"},
                     {"experts", experts.experts / deployment_.ep},
                     {"top_k", experts.top_k},
                     {"hidden", experts.whole.k},
                     {"intermediate", intermediate},
                     {"constant_weights", true}};
    if (deployment_.ep > 1) fields.set("total_experts", experts.experts);
    set_all(fields, format_fields(experts.precision, std::max(intermediate, experts.whole.k), true));
    if (experts.bias) fields.set("bias", true);
    set_all(fields, epilogue_of(experts));
    count({.name = experts.name,
           .fields = fields,
           .m = default_bucket_ends(fields, kDefaultMostTokens),
           .is_beside_decoder = experts.in_tower});
  }

  void count(WorkItem item) {
    const auto [place, is_new] = positions_.try_emplace({item.name, item.fields.describe()}, workload_.items.size());
    if (is_new) {
      if (workload_.items.size() == kMaxModelProblems)
        bad_input("it has more than the limit of {} kinds of layer", kMaxModelProblems);
      workload_.items.push_back(std::move(item));
      return;
    }
    WorkItem& known = workload_.items[place->second];
    ++known.count;
    for (WorkVariant& variant : item.variants) {
      if (std::ranges::find(known.variants, variant.changes, &WorkVariant::changes) == known.variants.end())
        known.variants.push_back(std::move(variant));
    }
  }

  const Deployment& deployment_;
  const std::string& dtype_;
  Workload& workload_;
  std::map<std::pair<std::string, std::string>, size_t> positions_;
};

}  // namespace

void add_rank_problems(std::vector<Module> modules, const Deployment& deployment, const std::string& dtype,
                       Workload& workload) {
  if (deployment.ep > 1 && std::ranges::none_of(modules, &Module::experts))
    bad_input("--ep {} cannot split the model: it has no experts", deployment.ep);
  RankProblems rank(deployment, dtype, workload);
  rank.keep_narrow_blocks_whole(modules);
  for (const Parts& parts : joined_modules(modules)) rank.add(parts);
}

}  // namespace gs
