#include "tools/workloads/model/rank.h"

#include <algorithm>

#include "runtime/base/checked.h"
#include "runtime/base/error.h"
#include "runtime/ops/checkpoint/formats.h"
#include "runtime/ops/common/words.h"

namespace gs {
namespace {

// The LM head sees one token of each sequence in the batch, not the whole prompt.
constexpr int64_t kMostSampledTokens = 512;

constexpr int64_t kVocabularyPadding = 64;

// How many ranks share one expert. Expert parallelism takes its ranks from the tensor-parallel group, if there is one.
int64_t ranks_per_expert(const Deployment& deployment) {
  if (deployment.tp % deployment.ep != 0 && deployment.ep % deployment.tp != 0)
    bad_input("--tp {} and --ep {} cannot go together: one must divide the other", deployment.tp, deployment.ep);
  return std::max<int64_t>(1, deployment.tp / deployment.ep);
}

}  // namespace

int64_t RankProblems::share(int64_t total, std::string_view what) const {
  if (total % tp() != 0) bad_input("--tp {0} cannot split the model: {0} does not divide {1} ({2})", tp(), total, what);
  return total / tp();
}

ModulePrecision RankProblems::precision_of(std::string_view module, int64_t layer, ModuleRole role) const {
  std::vector<std::string> spellings;
  spellings.reserve(prefixes_.size());
  for (const std::string& prefix : prefixes_) spellings.push_back(fmt::format("{}.{}.{}", prefix, layer, module));
  return quantization_.of(spellings, role);
}

void RankProblems::check_blocks(std::string_view name, std::string_view side, int64_t size, int64_t block) const {
  if (tp() == 1 || size % block == 0) return;
  bad_input(
      "--tp {} cannot split the model: it leaves {} with {} = {}, which splits a quantisation group of {}; use {}",
      tp(), name, side, size, block, name == "experts" ? "--ep, or a smaller --tp" : "a smaller --tp");
}

void RankProblems::set_precision(Fields& fields, const ModulePrecision& precision) const {
  const bool is_moe = fields.text("op") == "moe";
  Fields layer = {
      {"weights", precision.weights.empty() ? dtype_ : precision.weights}, {"dtype", dtype_}, {"experts", is_moe}};
  if (!precision.activations.empty()) layer.set("inputs", precision.activations);
  try {
    const ProblemFormats formats = formats_for_checkpoint(layer);
    fields.set("weights", word_of(formats.weights));
    fields.set("activations", word_of(formats.activations));
    if (!is_moe) fields.set("output", dtype_);
  } catch (const Error&) {
    fields.set("weights", precision.weights);  // no format of ours, which making the problem will say
  }
  if (precision.group_size != 0) fields.set("group_size", precision.group_size);
  if (precision.zero_points) fields.set("zero_points", true);
  fields.set("constant_weights", true);
}

void RankProblems::count(std::string name, Fields fields) {
  for (WorkItem& item : items_) {
    if (item.name != name || item.fields != fields) continue;
    ++item.count;
    return;
  }
  items_.push_back({std::move(name), std::move(fields), default_token_counts()});
}

void RankProblems::add_product(std::string name, const Linear& linear, int64_t n, const ModulePrecision& precision,
                               const Fields& epilogue) {
  if (linear.split == SplitSide::kK) check_blocks(name, "K", linear.k, precision.block_k());
  Fields fields = {{"op", "gemm"}, {"n", n}, {"k", linear.k}};
  set_precision(fields, precision);
  if (linear.bias) fields.set("bias", "channel");
  for (const auto& [field, value] : epilogue) fields.set(field, value);
  count(std::move(name), std::move(fields));
}

void RankProblems::add(const Linear& linear, const Layers& layers) {
  for (const int64_t layer : layers) {
    std::vector<ModulePrecision> precisions;
    int64_t n = 0;
    for (const Linear::Part& part : linear.parts) {
      precisions.push_back(linear.quantisable ? precision_of(part.module, layer, ModuleRole::kLinear)
                                              : ModulePrecision());
      if (linear.split == SplitSide::kN && precisions.back().weights == "fp8_block")
        check_blocks(part.module, "N", part.n, precisions.back().block_k());
      n += part.n;
    }
    if (std::equal(precisions.begin() + 1, precisions.end(), precisions.begin())) {
      add_product(linear.name, linear, n, precisions.front(), linear.epilogue);
      continue;
    }
    // Modules of different formats cannot be joined.
    for (size_t i = 0; i < precisions.size(); ++i) {
      const std::string& module = linear.parts[i].module;
      add_product(linear.name + module.substr(module.rfind('.')), linear, linear.parts[i].n, precisions[i]);
    }
  }
}

void RankProblems::add(const RoutedExperts& experts, const Layers& layers) {
  has_experts_ = true;
  if (experts.top_k > experts.experts)
    bad_input("\"num_experts_per_tok\" is {}, but there are only {} experts", experts.top_k, experts.experts);
  if (experts.experts % deployment_.ep != 0)
    bad_input("--ep {0} cannot split the model: {0} does not divide its {1} experts", deployment_.ep, experts.experts);
  const int64_t ranks = ranks_per_expert(deployment_);
  for (const int64_t layer : layers) {
    const ModulePrecision precision = precision_of(experts.modules.front(), layer, ModuleRole::kExpert);
    for (const std::string& module : experts.modules) {
      if (precision_of(module, layer, ModuleRole::kExpert) != precision)
        bad_input("the experts of layer {} mix formats, but an MoE problem has one: see {}", layer, module);
    }
    const int64_t block = precision.block_k();
    int64_t intermediate = experts.intermediate / ranks;
    if (experts.pads_to_blocks && block > 1) {
      intermediate = ceil_div(ceil_div(experts.intermediate, block), ranks) * block;
    } else if (experts.intermediate % ranks != 0) {
      bad_input("--tp {} cannot split the model: {} does not divide {} (the experts' intermediate size); use --ep",
                tp(), ranks, experts.intermediate);
    }
    if (ranks > 1) check_blocks("experts", "intermediate", intermediate, block);
    Fields fields = {{"op", "moe"},
                     {"experts", experts.experts / deployment_.ep},
                     {"top_k", experts.top_k},
                     {"hidden", experts.hidden},
                     {"intermediate", intermediate}};
    if (deployment_.ep > 1) fields.set("total_experts", experts.experts);
    set_precision(fields, precision);
    for (const auto& [name, value] : experts.epilogue) fields.set(name, value);
    count("experts", std::move(fields));
  }
}

void RankProblems::add_lm_head(int64_t vocabulary, int64_t hidden) {
  const int64_t n =
      share(round_up(vocabulary, kVocabularyPadding).value(), "the vocabulary, padded to a multiple of 64");
  const ModulePrecision precision = quantization_.of({"lm_head", "language_model.lm_head"}, ModuleRole::kLmHead);
  add_product("lm_head", {"lm_head", {}, hidden}, n, precision);
  items_.back().m = default_token_counts(kMostSampledTokens);
}

std::vector<WorkItem> RankProblems::take() {
  if (deployment_.ep > 1 && !has_experts_)
    bad_input("--ep {} cannot split the model: it has no experts", deployment_.ep);
  return std::move(items_);
}

}  // namespace gs
