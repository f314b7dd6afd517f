#include <algorithm>
#include <array>

#include "runtime/base/error.h"
#include "runtime/ops/common/argument_checks.h"
#include "runtime/ops/common/field_table.h"
#include "runtime/ops/gemm/spec/fields.h"
#include "runtime/ops/moe/spec/fields.h"

namespace gs {

std::span<const std::string_view> words_for(Router /*tag*/) {
  static constexpr std::array<std::string_view, 7> kWords = {
      "none", "softmax", "renormalize", "renormalize_naive", "deepseek_v3", "llama4", "top_k"};
  return kWords;
}

namespace {

#define GS_SHARED_FIELD(name) GS_C_MEMBER(gemmsmith_moe_problem, name)
#define GS_LAYER_FIELD(name, path) GS_FIELD_AT(gemmsmith_moe_problem, name, path)

// The dense product's fields that a layer has too. It works the others out for each of its products.
constexpr std::array kSharedFields = {
    GS_SHARED_FIELD(group_size), GS_SHARED_FIELD(zero_points),     GS_SHARED_FIELD(weight_scale_layout),
    GS_SHARED_FIELD(bias),       GS_SHARED_FIELD(bias_format),     GS_SHARED_FIELD(nonlinearity),
    GS_SHARED_FIELD(gate_order), GS_SHARED_FIELD(gate_alpha),      GS_SHARED_FIELD(gate_beta),
    GS_SHARED_FIELD(limit),      GS_SHARED_FIELD(batch_invariant), GS_SHARED_FIELD(constant_weights),
    GS_SHARED_FIELD(layout),     GS_SHARED_FIELD(scale_format),    GS_SHARED_FIELD(act_order)};

bool is_shared_field(std::string_view name) { return std::ranges::count(kSharedFields, name, &CMember::name) != 0; }

void check_total_experts(MoeSpec& spec) {
  const Traffic& traffic = spec.traffic();
  check_supported_count("total_experts", traffic.total, kMaxExperts);
  if (traffic.total < traffic.experts) {
    bad_input("\"total_experts\" is {}, but must be at least {}", traffic.total, traffic.experts);
  }
  if (traffic.top_k > traffic.total) {
    bad_input("\"top_k\" is {}, but there are only {} experts to choose from", traffic.top_k, traffic.total);
  }
  check_supported_count("top_k", traffic.top_k, kMaxTopK);
}

void check_layer_activations(MoeSpec& spec) {
  if (is_16_bit(spec.activations())) return;
  fail(ErrorKind::kUnsupported,
       "a layer takes no {} activations; the nearest supported are bf16 and fp16, which \"rounding\" can quantise",
       word_of(spec.activations()));
}

// Never with one scale for all tokens: that would take another pass, and tie each token's result to the others.
bool is_layer_rounding(Format format) {
  return format == Format::kFp8Row || format == Format::kFp8Block || format == Format::kInt8;
}

Format default_rounding(const MoeSpec& spec) {
  const Format usual = default_product(spec.weights())->activations;
  if (is_unscaled(usual)) return spec.activations();
  return usual == Format::kFp8 ? Format::kFp8Row : usual;
}

void check_rounding(MoeSpec& spec) {
  const ProductTraits* product = find_product(spec.weights(), spec.rounding);
  if (spec.rounding == spec.activations()) return;
  if (is_layer_rounding(spec.rounding) && product != nullptr && rate_factor(*product) > 1) return;
  fail(ErrorKind::kUnsupported,
       "a layer with {} weights cannot round {} activations to {}; the nearest supported is {}",
       word_of(spec.weights()), word_of(spec.activations()), word_of(spec.rounding), word_of(default_rounding(spec)));
}

// Such `activations` are short for BF16 with that rounding. It is also how a layer is written out, where it can be.
Fields with_rounding_apart(Fields fields) {
  const Format activations = word_field(fields, "activations", Format::kBf16);
  if (!is_layer_rounding(activations) || fields.has("rounding")) return fields;
  fields.set("rounding", word_of(activations));
  fields.set("activations", word_of(Format::kBf16));
  return fields;
}

void shorten_rounding(const MoeSpec& spec, Fields& fields) {
  const bool is_default = spec.rounding == default_rounding(spec);
  const bool is_short = !is_default && spec.quantizes() && spec.activations() == Format::kBf16;
  if (is_short) fields.set("activations", word_of(spec.rounding));
  if (is_short || is_default) fields.erase("rounding");
}

void check_shared_experts(MoeSpec& spec) {
  if (spec.routed_choices() >= 1) return;
  bad_input("\"shared_experts\" is {}, but \"top_k\" counts them, so it must be more than that, not {}",
            spec.router.shared, spec.traffic().top_k);
}

void check_expert_groups(MoeSpec& spec) {
  const int64_t groups = spec.router.groups;
  const int64_t total = spec.routed_experts();
  if (spec.router.method != Router::kDeepseekV3) return;
  check_supported_count("expert_groups", groups, kMaxExpertGroups);
  if (groups > 1 && (total % groups != 0 || total / groups < 2)) {
    bad_input("\"expert_groups\" is {}, but must cut the {} experts into equal groups of at least 2", groups, total);
  }
}

void check_top_groups(MoeSpec& spec) {
  const RouterSpec& router = spec.router;
  const int64_t choices = spec.routed_choices();
  if (router.top_groups > router.groups || router.top_groups * (spec.routed_experts() / router.groups) < choices) {
    bad_input("\"top_groups\" is {}, but must be at most the {} groups, and leave the {} experts of \"top_k\"",
              router.top_groups, router.groups, choices);
  }
}

// Before the shared fields.
const FieldTable<MoeSpec>& layer_sizes() {
  const auto size = [](Field<MoeSpec> field) {
    field.is_required = true;
    field.least = 1;
    field.in_key = InKey::kAlways;
    return field;
  };
  static const FieldTable<MoeSpec> table = {
      size({.place = GS_LAYER_FIELD(experts, first.traffic.experts),
            .meaning = "whose weights are on this device",
            .check = [](MoeSpec& spec) { check_supported_count("experts", spec.traffic().experts, kMaxExperts); }}),
      size({.place = GS_LAYER_FIELD(top_k, first.traffic.top_k), .meaning = "experts that each token chooses"}),
      size({.place = GS_LAYER_FIELD(hidden, first.dense.k), .meaning = "the width of a token"}),
      size({.place = GS_LAYER_FIELD(intermediate, second.dense.k),
            .meaning = "the width between an expert's two products"}),
      {.place = GS_LAYER_FIELD(weights, first.dense.weights),
       .meaning = weight_format_names() + " (default bf16)",
       .in_key = InKey::kAlways,
       .check = [](MoeSpec& spec) { check_weight_format(spec.weights()); }},
      {.place = GS_LAYER_FIELD(activations, second.dense.output),
       .meaning = "of x and out: bf16 or fp16. A format that \"rounding\" takes means bf16, rounded to it",
       .in_key = InKey::kAlways,
       .set_default =
           [](MoeSpec& spec) { spec.second.dense.output = is_16_bit(spec.weights()) ? spec.weights() : Format::kBf16; },
       .check = check_layer_activations},
      {.place = GS_LAYER_FIELD(rounding, rounding),
       .meaning =
           "of x and h for the products: fp8_row, fp8_block, int8, or the activations' own format for none, which "
           "is the default for all but FP8 weights",
       .set_default = [](MoeSpec& spec) { spec.rounding = default_rounding(spec); },
       .check = check_rounding},
  };
  return table;
}

// After them.
const FieldTable<MoeSpec>& layer_options() {
  using Scope = Field<MoeSpec>::Scope;
  constexpr Scope kWithRouter = {[](const MoeSpec& spec) { return spec.routes(); }, "a layer with a router"};
  constexpr Scope kDeepseek = {[](const MoeSpec& spec) { return spec.router.method == Router::kDeepseekV3; },
                               "the deepseek_v3 router"};
  static const FieldTable<MoeSpec> table = {
      {.place = GS_LAYER_FIELD(total_experts, first.traffic.total),
       .meaning = "that tokens choose among, on all devices (default experts)",
       .set_default = [](MoeSpec& spec) { spec.first.traffic.total = spec.traffic().experts; },
       .check = check_total_experts},
      {.place = GS_LAYER_FIELD(weight_on_input, weight_on_input),
       .meaning = "the routing weight scales the token, not the expert's result",
       .check =
           [](MoeSpec& spec) {
             if (spec.weight_on_input && spec.traffic().top_k != 1)
               refuse_idle_field("weight_on_input", "a \"top_k\" of 1");
           }},
      {.place = GS_LAYER_FIELD(router, router.method),
       .meaning = one_of(words_for(Router{})) + " (default none)",
       .in_key = InKey::kNever},
      {.place = GS_LAYER_FIELD(logit_format, router.logit_format),
       .meaning = format_names_where(is_unscaled) + " (default fp32)",
       .in_key = InKey::kNever,
       .scope = kWithRouter,
       .check = [](MoeSpec& spec) { check_unscaled("a logit in", spec.router.logit_format); }},
      {.place = GS_LAYER_FIELD(routed_scale, router.scale),
       .meaning = "multiplies the router's weights (default 1)",
       .in_key = InKey::kNever,
       .scope = kWithRouter},
      {.place = GS_LAYER_FIELD(router_product, router.has_product),
       .meaning = "the layer computes the logits from x and the router's weights",
       .in_key = InKey::kNever,
       .scope = kWithRouter},
      {.place = GS_LAYER_FIELD(shared_experts, router.shared),
       .meaning = "the last experts, which every token takes; total_experts and top_k count them (default 0)",
       .least = 0,
       .in_key = InKey::kNever,
       .scope = kWithRouter,
       .check = check_shared_experts},
      {.place = GS_LAYER_FIELD(shared_gates, router.has_shared_gates),
       .meaning = "a shared expert has a logit too, whose sigmoid is its weight",
       .in_key = InKey::kNever,
       .scope = {[](const MoeSpec& spec) { return spec.router.shared > 0; }, "a layer with shared experts"}},
      {.place = GS_LAYER_FIELD(expert_groups, router.groups),
       .meaning = "deepseek_v3: groups of experts (default 1)",
       .least = 1,
       .in_key = InKey::kNever,
       .scope = kDeepseek,
       .check = check_expert_groups},
      {.place = GS_LAYER_FIELD(top_groups, router.top_groups),
       .meaning = "deepseek_v3: groups that a token may use (default all)",
       .least = 1,
       .in_key = InKey::kNever,
       .scope = kDeepseek,
       .set_default = [](MoeSpec& spec) { spec.router.top_groups = spec.router.groups; },
       .check = check_top_groups},
      {.place = GS_WORKLOAD_FIELD(routing, first.traffic.routing), .meaning = kRoutingMeaning, .in_key = InKey::kNever},
  };
  return table;
}

#undef GS_SHARED_FIELD
#undef GS_LAYER_FIELD

// `spec` has what the layer's own fields put there.
void add_products(const Fields& fields, MoeSpec& spec) {
  const Traffic traffic = spec.traffic();
  const int64_t hidden = spec.hidden();
  const int64_t intermediate = spec.intermediate();
  const Nonlinearity nonlinearity = word_field(fields, "nonlinearity", Nonlinearity::kSwiglu);
  if (nonlinearity == Nonlinearity::kNone) bad_input("\"nonlinearity\" is \"none\", but a layer needs one");
  check_row_length("hidden", hidden, spec.weights());
  check_row_length("intermediate", intermediate, spec.weights());
  check_addressable("the weights", 2 * traffic.experts, intermediate, hidden);

  Fields dense = fields;
  dense.set("batch", traffic.experts);
  dense.set("activations", word_of(spec.rounding));
  if (spec.weights() == Format::kInt4 && !fields.has("scale_format"))
    dense.set("scale_format", word_of(spec.activations()));
  dense.set("output", word_of(spec.activations()));
  const auto product = [&](int64_t n, int64_t k, bool gather) {
    dense.set("n", n);
    dense.set("k", k);
    return GroupedSpec{gemm_spec_of(dense), n, gather, traffic};
  };
  dense.set("nonlinearity", word_of(nonlinearity));
  spec.first = product((is_gated(nonlinearity) ? 2 : 1) * intermediate, hidden, true);
  spec.first.gather = !spec.reorders();  // each expert then has a copy of its tokens
  if (spec.reorders() && spec.weight_on_input)
    fail(ErrorKind::kUnsupported, "a layer has no \"act_order\" with \"weight_on_input\"");
  // Quantising would turn an overflow of FP16 into a finite value.
  if (spec.quantizes()) spec.first.dense.output = Format::kBf16;
  for (const char* name : {"nonlinearity", "gate_order", "gate_alpha", "gate_beta", "limit"}) dense.erase(name);
  spec.second = product(hidden, intermediate, false);

  if (spec.first.dense.main_loop() == MainLoop::kDecoded && spec.first.dense.layout == Layout::kPlain) {
    fail(ErrorKind::kUnsupported, "a layer reads no plain {} weights; the nearest supported layout is packed",
         word_of(spec.weights()));
  }
  if (varies_by_token(spec.first.dense.bias)) {
    bad_input("\"bias\" is \"{}\", but a layer's is per channel or none", word_of(spec.first.dense.bias));
  }
}

// `first` holds the first product's fields.
void add_shared_fields(const MoeSpec& spec, Fields first, Fields& fields) {
  // A group may be longer than the first product's rows, and still cut the second's.
  if (spec.first.dense.group_size == -1) first.set("group_size", spec.second.dense.group_size);
  if (!spec.first.dense.is_lossless()) first.erase("layout");  // other weights have only one in a layer
  for (const auto& [name, value] : first) {
    if (is_shared_field(name)) fields.set(name, value);
  }
}

}  // namespace

std::span<const FieldHelp> moe_field_help() {
  static const auto help = with_dense_help(layer_sizes().help(), is_shared_field, layer_options().help());
  return help;
}

Fields fields_of(const gemmsmith_moe_problem& problem) {
  Fields fields;
  layer_sizes().read_c(&problem, fields);
  for (const CMember& member : kSharedFields) {
    set_from_c(*std::ranges::find(gemm_field_help(), member.name, &FieldHelp::name), member, &problem, fields);
  }
  layer_options().read_c(&problem, fields);
  return fields;
}

MoeSpec moe_spec_of(const Fields& given) {
  const Fields fields = with_rounding_apart(given);
  MoeSpec spec;
  layer_sizes().read(fields, spec);
  layer_options().read(fields, spec);
  add_products(fields, spec);
  return spec;
}

Fields fields_of(const MoeSpec& spec) {
  Fields fields = {{"op", "moe"}};
  layer_sizes().write(spec, fields);
  shorten_rounding(spec, fields);
  add_shared_fields(spec, fields_of(spec.first.dense), fields);
  layer_options().write(spec, fields);
  return fields;
}

Fields key_of(const MoeSpec& spec) {
  Fields key = {{"op", "moe"}};
  layer_sizes().write_key(spec, key);
  shorten_rounding(spec, key);
  add_shared_fields(spec, key_of(spec.first.dense), key);
  if (spec.first.dense.nonlinearity == Nonlinearity::kSwiglu) key.erase("nonlinearity");  // a layer's default
  layer_options().write_key(spec, key);
  return key;
}

}  // namespace gs
