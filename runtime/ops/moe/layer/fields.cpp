#include <array>
#include <cmath>

#include "runtime/ops/common/field_checks.h"
#include "runtime/ops/common/words.h"
#include "runtime/ops/gemm/spec/fields.h"
#include "runtime/ops/moe/fields.h"

namespace gs {

std::span<const std::string_view> words_for(Router /*tag*/) {
  static constexpr std::array<std::string_view, 7> kWords = {
      "none", "softmax", "renormalize", "renormalize_naive", "deepseek_v3", "llama4", "top_k"};
  return kWords;
}

namespace {

// The layer works these out for each of its products.
constexpr std::array<std::string_view, 7> kNotForLayers = {
    "n", "k", "batch", "output", "layout", "x_scale_layout", "out_scale_layout"};

Traffic read_traffic(const Fields& fields) {
  Traffic traffic = {word_field(fields, "routing", Routing::kRandom), expert_count_field(fields, "experts", 1)};
  traffic.total =
      fields.has("total_experts") ? expert_count_field(fields, "total_experts", traffic.experts) : traffic.experts;
  traffic.top_k = size_field(fields, "top_k", 1);
  if (traffic.top_k > traffic.total) {
    bad_input("\"top_k\" is {}, but there are only {} experts to choose from", traffic.top_k, traffic.total);
  }
  if (traffic.top_k > kMaxTopK) {
    fail(ErrorKind::kUnsupported, "\"top_k\" is {}, but the nearest supported is {}", traffic.top_k, kMaxTopK);
  }
  return traffic;
}

int64_t width_field(const Fields& fields, std::string_view name, Format weights) {
  const int64_t width = size_field(fields, name, 1);
  const int64_t multiple = weights == Format::kInt4 ? 8 : block_length({.weights = weights});
  if (is_four_bit(weights) && width % multiple != 0) {
    fail(ErrorKind::kUnsupported,
         "\"{}\" is {}, but {} weights need a multiple of {}; the nearest supported is {}, padded "
         "with zeros",
         name, width, word_of(weights), multiple, round_up(width, multiple).value());
  }
  return width;
}

Format read_layer_activations(const Fields& fields, Format weights) {
  const Format activations = word_field(fields, "activations", weights == Format::kFp16 ? weights : Format::kBf16);
  if (!is_16_bit(activations)) {
    fail(ErrorKind::kUnsupported,
         "a layer takes no {} activations; the nearest supported are bf16 and fp16, which it quantises for FP8 weights",
         word_of(activations));
  }
  return activations;
}

void read_products(const Fields& fields, MoeSpec& spec) {
  const Traffic traffic = read_traffic(fields);
  const Format weights = word_field(fields, "weights", Format::kBf16);
  const Format activations = read_layer_activations(fields, weights);
  const Nonlinearity nonlinearity = word_field(fields, "nonlinearity", Nonlinearity::kSwiglu);
  if (nonlinearity == Nonlinearity::kNone) bad_input("\"nonlinearity\" is \"none\", but a layer needs one");
  const int64_t hidden = width_field(fields, "hidden", weights);
  const int64_t intermediate = width_field(fields, "intermediate", weights);
  check_addressable("the weights", 2 * traffic.experts, intermediate, hidden);

  Fields dense = fields;
  dense.set("batch", traffic.experts);
  dense.set("activations",
            word_of(weights == Format::kFp8 ? Format::kFp8Row : (is_fp8(weights) ? weights : activations)));
  dense.set("output", word_of(activations));
  const auto product = [&](int64_t n, int64_t k, bool gather) {
    dense.set("n", n);
    dense.set("k", k);
    return GroupedSpec{gemm_spec_of(dense), n, gather, traffic};
  };
  dense.set("nonlinearity", word_of(nonlinearity));
  spec.first = product((is_gated(nonlinearity) ? 2 : 1) * intermediate, hidden, true);
  // Quantising would turn an overflow of FP16 into a finite value.
  if (is_fp8(weights)) spec.first.dense.output = Format::kBf16;
  for (const char* name : {"nonlinearity", "gate_order", "gate_alpha", "gate_beta", "limit"}) dense.erase(name);
  spec.second = product(hidden, intermediate, false);
  if (spec.first.dense.bias > Bias::kChannel) {
    bad_input("\"bias\" is \"{}\", but a layer's is per channel or none", word_of(spec.first.dense.bias));
  }
}

void read_expert_groups(const Fields& fields, const Traffic& traffic, RouterSpec& router) {
  router.groups = fields.has("expert_groups") ? size_field(fields, "expert_groups", 1) : 1;
  router.top_groups = fields.has("top_groups") ? size_field(fields, "top_groups", 1) : router.groups;
  refuse_idle_field(router.groups != 1, router.method == Router::kDeepseekV3, "expert_groups",
                    "the deepseek_v3 router");
  if (router.groups > kMaxExpertGroups) {
    fail(ErrorKind::kUnsupported, "\"expert_groups\" is {}, but the nearest supported is {}", router.groups,
         kMaxExpertGroups);
  }
  const int64_t size = traffic.total / router.groups;
  if (router.groups > 1 && (traffic.total % router.groups != 0 || size < 2)) {
    bad_input("\"expert_groups\" is {}, but must cut the {} experts into equal groups of at least 2", router.groups,
              traffic.total);
  }
  if (router.top_groups > router.groups || router.top_groups * size < traffic.top_k) {
    bad_input("\"top_groups\" is {}, but must be at most the {} groups, and leave the {} experts of \"top_k\"",
              router.top_groups, router.groups, traffic.top_k);
  }
}

RouterSpec read_router(const Fields& fields, const Traffic& traffic) {
  RouterSpec router = {.method = word_field(fields, "router", Router::kGiven),
                       .logit_format = word_field(fields, "logit_format", Format::kFp32),
                       .scale = static_cast<float>(fields.number_or("routed_scale", 1))};
  if (router.logit_format > Format::kFp32) {
    fail(ErrorKind::kUnsupported, "{} logits are not supported; the nearest supported are bf16, fp16 and fp32",
         word_of(router.logit_format));
  }
  if (!std::isfinite(router.scale)) bad_input("\"routed_scale\" is {}, but must be finite in FP32", router.scale);
  const bool routes = router.method != Router::kGiven;
  refuse_idle_field(router.logit_format != Format::kFp32, routes, "logit_format", "a layer with a router");
  refuse_idle_field(router.scale != 1, routes, "routed_scale", "a layer with a router");
  read_expert_groups(fields, traffic, router);
  return router;
}

Fields layer_fields(const MoeSpec& spec, Fields dense) {
  // A group may be longer than the first product's rows, and still cut the second's.
  if (spec.first.dense.group_size == -1) dense.set("group_size", spec.second.dense.group_size);
  return with_dense_fields({{"op", "moe"},
                            {"experts", spec.traffic().experts},
                            {"top_k", spec.traffic().top_k},
                            {"hidden", spec.hidden()},
                            {"intermediate", spec.intermediate()},
                            {"weights", word_of(spec.first.dense.weights)},
                            {"activations", word_of(spec.activations())}},
                           dense, kNotForLayers);
}

}  // namespace

std::span<const FieldHelp> moe_field_help() {
  static const std::vector<FieldHelp> help = with_dense_help(
      {{"experts", "whose weights are on this device"},
       {"total_experts", "that tokens choose among, on all devices (default experts)"},
       {"top_k", "experts that each token chooses"},
       {"hidden", "the width of a token"},
       {"intermediate", "the width between an expert's two products"},
       {"router", "none (default), softmax, renormalize, renormalize_naive, deepseek_v3, llama4 or top_k"},
       {"logit_format", "fp32 (default), bf16 or fp16"},
       {"expert_groups", "deepseek_v3: groups of experts (default 1)"},
       {"top_groups", "deepseek_v3: groups that a token may use (default all)"},
       {"routed_scale", "multiplies the router's weights (default 1)"},
       {"weight_on_input", "the routing weight scales the token, not the expert's result", true},
       kRoutingHelp},
      kNotForLayers);
  return help;
}

Fields fields_of(const gemmsmith_moe_problem& problem) {
  gemmsmith_gemm_problem dense = {};
  dense.group_size = problem.group_size;
  dense.zero_points = problem.zero_points;
  dense.gate_alpha = problem.gate_alpha;
  dense.gate_beta = problem.gate_beta;
  dense.limit = problem.limit;
  dense.batch_invariant = problem.batch_invariant;
  dense.constant_weights = problem.constant_weights;
  Fields fields = with_dense_fields({{"experts", problem.experts},
                                     {"top_k", problem.top_k},
                                     {"hidden", problem.hidden},
                                     {"intermediate", problem.intermediate},
                                     {"bias", problem.bias != 0},
                                     {"weight_on_input", problem.weight_on_input != 0}},
                                    fields_of(dense), kNotForLayers);
  if (problem.total_experts != 0) fields.set("total_experts", problem.total_experts);
  if (problem.expert_groups != 0) fields.set("expert_groups", problem.expert_groups);
  if (problem.top_groups != 0) fields.set("top_groups", problem.top_groups);
  if (problem.routed_scale != 0) fields.set("routed_scale", problem.routed_scale);
  set_word_if_given<Format>(fields, "weights", problem.weights);
  set_word_if_given<Format>(fields, "activations", problem.activations);
  set_word_if_given<ScaleLayout>(fields, "weight_scale_layout", problem.weight_scale_layout);
  set_word_if_given<Format>(fields, "bias_format", problem.bias_format);
  set_word_if_given<Nonlinearity>(fields, "nonlinearity", problem.nonlinearity);
  set_word_if_given<GateOrder>(fields, "gate_order", problem.gate_order);
  set_word_if_given<Router>(fields, "router", problem.router);
  set_word_if_given<Format>(fields, "logit_format", problem.logit_format);
  return fields;
}

MoeSpec moe_spec_of(const Fields& fields) {
  MoeSpec spec;
  read_products(fields, spec);
  spec.router = read_router(fields, spec.traffic());
  spec.weight_on_input = fields.flag_or("weight_on_input", false);
  refuse_idle_field(spec.weight_on_input, spec.traffic().top_k == 1, "weight_on_input", "a \"top_k\" of 1");
  return spec;
}

Fields fields_of(const MoeSpec& spec) {
  Fields fields = layer_fields(spec, fields_of(spec.first.dense));
  fields.set("total_experts", spec.traffic().total);
  fields.set("weight_on_input", spec.weight_on_input);
  fields.set("router", word_of(spec.router.method));
  if (spec.routes()) {
    fields.set("logit_format", word_of(spec.router.logit_format));
    fields.set("routed_scale", value_of_float(spec.router.scale));
  }
  if (spec.router.method == Router::kDeepseekV3) {
    fields.set("expert_groups", spec.router.groups);
    fields.set("top_groups", spec.router.top_groups);
  }
  fields.set("routing", word_of(spec.traffic().routing));
  return fields;
}

Fields key_of(const MoeSpec& spec) {
  Fields key = layer_fields(spec, key_of(spec.first.dense));
  if (spec.first.dense.nonlinearity == Nonlinearity::kSwiglu) key.erase("nonlinearity");
  if (spec.traffic().total != spec.traffic().experts) key.set("total_experts", spec.traffic().total);
  if (spec.weight_on_input) key.set("weight_on_input", true);
  return key;
}

}  // namespace gs
