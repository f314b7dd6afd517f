#include "tools/workloads/variants.h"

#include <algorithm>
#include <set>

#include "runtime/base/checked.h"
#include "runtime/base/error.h"
#include "runtime/ops/common/formats.h"
#include "runtime/ops/common/words.h"
#include "tools/workloads/overrides.h"
#include "tools/workloads/source.h"

namespace gs {
namespace {

// The Python package pads each half of a gated product with zeros, so that no block of scales lies in both.
void pad_gated_blocks(WorkItem& item) {
  const FormatTraits& weights = traits_of(word_field(item.fields, "weights", Format::kBf16));
  if (weights.scaling != Scaling::kBlock) return;
  const auto gates = [](const Fields& fields) {
    return is_gated(word_field(fields, "nonlinearity", Nonlinearity::kNone));
  };
  const bool is_moe = item.fields.has("intermediate");
  const char* width = is_moe ? "intermediate" : "n";
  const int64_t padded = round_up(item.fields.integer(width), int64_t{is_moe ? 1 : 2} * weights.block).value();
  if (padded == item.fields.integer(width)) return;
  for (WorkVariant& variant : item.variants) {
    if (gates(variant.changes)) variant.changes.set(width, padded);
  }
  if (gates(item.fields)) item.variants.push_back({{{width, padded}}});
}

// vLLM converts FP16 scales to the model's BF16 as it loads them.
void add_bf16_scale_variants(WorkItem& item) {
  const bool is_moe = item.fields.has("intermediate");
  if (word_field(item.fields, "scale_format", Format::kBf16) != Format::kFp16 ||
      word_field(item.fields, is_moe ? "activations" : "output", Format::kBf16) == Format::kFp16)
    return;
  std::vector<WorkVariant> variants = item.variants;
  variants.emplace_back();
  for (WorkVariant& variant : variants) {
    if (variant.changes.has("op")) continue;
    variant.changes.set("scale_format", "bf16");
    item.variants.push_back(std::move(variant));
  }
}

// For few tokens the same weights may be faster without quantising x, in the layer and in each of its variants.
void add_unrounded_variants(WorkItem& item) {
  const bool is_moe = item.fields.has("intermediate");
  const char* rounding = is_moe ? "rounding" : "activations";
  const std::string dtype = item.fields.text(is_moe ? "activations" : "output") == "fp16" ? "fp16" : "bf16";
  if (is_moe && dtype == "fp16") return;  // h could then overflow
  std::vector<WorkVariant> rounded = item.variants;
  rounded.emplace_back();
  for (WorkVariant& variant : rounded) {
    if (variant.changes.has("op")) continue;
    const Fields fields = overridden(item.problem->fields(), variant.changes);
    const Format weights = word_field(fields, "weights", Format::kBf16);
    const Format usual = is_moe && is_fp8(weights) ? default_product(weights)->activations
                                                   : word_field(fields, "activations", Format::kBf16);
    if (is_unscaled(word_field(fields, rounding, usual))) continue;
    variant.changes.set("activations", dtype);
    variant.changes.set(rounding, dtype);
    variant.changes.set("max_m", most_unrounded_tokens(weights));
    item.variants.push_back(std::move(variant));
  }
}

// Its blocks are then the next product's activations.
void add_block_writing_variants(WorkItem& item) {
  std::vector<WorkVariant> variants = item.variants;
  variants.emplace_back();
  for (WorkVariant& variant : variants) {
    if (variant.changes.has("op")) continue;
    const Fields fields = overridden(item.problem->fields(), variant.changes);
    if (fields.text("activations") != "fp8_block" ||
        word_field(fields, "nonlinearity", Nonlinearity::kNone) != Nonlinearity::kSwiglu)
      continue;
    if (fields.has("bias_format")) variant.changes.set("bias_format", fields.text("bias_format"));
    variant.changes.set("output", "fp8_block");
    item.variants.push_back(std::move(variant));
  }
}

// The layers of a model are mostly alike, so the product after a norm reads this one's format too.
void add_quantizing_norms(WorkItem& item, const std::string& format) {
  std::vector<WorkVariant> variants = item.variants;
  for (WorkVariant& variant : variants) {
    if (!variant.changes.has("op") || variant.changes.text("op") != "norm") continue;
    variant.changes.set("output", format);
    item.variants.push_back(std::move(variant));
  }
}

Fields variant_fields(const WorkItem& item, Fields changes, const Fields& overrides) {
  changes.erase("name");
  if (changes.has("max_m") && changes.integer("max_m") < 1)
    bad_input("\"max_m\" is {}, but must be positive", changes.integer("max_m"));
  changes.erase("max_m");
  if (changes.has("op")) return changes;
  for (const auto& [name, value] : changes) {
    if (!operation_has_field(item.fields.text("op"), name))
      bad_input("{} has no field \"{}\"", item.fields.text("op"), name);
  }
  return overridden(overridden(item.fields, changes), overrides);
}

}  // namespace

void add_format_variants(WorkItem& item) {
  pad_gated_blocks(item);
  add_bf16_scale_variants(item);
  add_unrounded_variants(item);
  if (item.fields.text("op") != "gemm") return;
  add_block_writing_variants(item);
  std::set<std::string> formats = {item.fields.text("activations")};
  for (const WorkVariant& variant : item.variants) {
    if (variant.changes.has("activations")) formats.insert(variant.changes.text("activations"));
  }
  for (const std::string& format : formats) {
    if (is_unscaled(word_field({{"activations", format}}, "activations", Format::kBf16))) continue;
    add_quantizing_norms(item, format);
    const std::string input = item.fields.text("output") == "fp16" ? "fp16" : "bf16";
    item.variants.push_back({{{"op", "quantize"},
                              {"name", "quantize"},
                              {"k", item.fields.integer("k")},
                              {"input", input},
                              {"output", format}}});
  }
}

void resolve_variants(WorkItem& item, const Fields& overrides, bool typed_by_user) {
  std::set<std::string> keys = {item.problem->key().describe()};
  for (WorkVariant& variant : item.variants) {
    try {
      variant.problem = make_problem(variant_fields(item, variant.changes, overrides));
      variant.problem->check_m(item.m.back());
      if (!keys.insert(variant.problem->key().describe()).second) variant.problem = nullptr;
    } catch (const Error& error) {
      if (typed_by_user && error.kind() != ErrorKind::kUnsupported) bad_input("in \"variants\": {}", error.what());
      variant.problem = nullptr;
    }
  }
  std::erase_if(item.variants, [](const WorkVariant& variant) { return !variant.problem; });
  for (WorkVariant& variant : item.variants) {
    if (variant.changes.has("op")) continue;
    if (overrides.has("weights")) erase_format_fields(variant.changes);
    for (const auto& [name, value] : overrides) variant.changes.erase(name);
  }
}

std::vector<WorkItem> with_variants_as_items(const std::vector<WorkItem>& items) {
  std::set<std::pair<std::string, std::vector<int64_t>>> covered;
  for (const WorkItem& item : items) covered.emplace(item.problem->key().describe(), item.m);
  std::vector<WorkItem> all;
  for (const WorkItem& item : items) {
    all.push_back(item);
    for (const auto& [changes, problem] : item.variants) {
      std::vector<int64_t> m = item.m;
      std::erase_if(m, [most = changes.integer_or("max_m", m.back())](int64_t tokens) { return tokens > most; });
      if (m.empty() || !covered.emplace(problem->key().describe(), m).second) continue;
      const std::string name = changes.has("name") ? to_text(*changes.find("name")) : item.name;
      all.push_back({.name = name, .fields = problem->fields(), .m = m, .count = 0, .problem = problem});
    }
  }
  return all;
}

}  // namespace gs
