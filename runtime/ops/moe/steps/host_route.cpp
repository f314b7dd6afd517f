// Logits to expert ids and weights on the CPU, by the rules of kernels/moe/token_router.h.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "kernels/moe/score_key.h"
#include "runtime/ops/moe/steps/small_kernels.h"

namespace gs {
namespace {

// Excludes the best key, and gives its place. The first of equals wins.
int32_t take_best_key(std::span<uint32_t> keys) {
  const auto best = std::ranges::max_element(keys);
  *best = kExcludedKey;
  return static_cast<int32_t>(best - keys.begin());
}

void exclude_weak_groups_on_host(const RouteArgs& args, std::span<uint32_t> keys) {
  const size_t size = keys.size() / args.groups;
  std::array<uint32_t, kMaxExpertGroups> group_keys = {};
  for (int32_t group = 0; group < args.groups; ++group) {
    uint32_t first = kExcludedKey;
    uint32_t second = kExcludedKey;
    for (const uint32_t key : keys.subspan(group * size, size)) {
      second = std::max(second, std::min(first, key));
      first = std::max(first, key);
    }
    group_keys[group] = key_of_score(score_of_key(first) + score_of_key(second));
  }
  for (int32_t i = 0; i < args.top_groups; ++i) take_best_key(group_keys);
  for (int32_t group = 0; group < args.groups; ++group) {
    if (group_keys[group] != kExcludedKey) std::ranges::fill(keys.subspan(group * size, size), kExcludedKey);
  }
}

void choose_on_host(const RouteArgs& args, std::span<const float> logits, std::span<int32_t> ids) {
  const bool is_deepseek = args.router == Router::kDeepseekV3;
  std::array<uint32_t, kMaxExperts> held;
  const std::span keys(held.data(), logits.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    keys[i] =
        key_of_score(is_deepseek ? exact_sigmoid(logits[i]) + (args.bias != nullptr ? args.bias[i] : 0) : logits[i]);
  }
  if (is_deepseek && args.groups > 1) exclude_weak_groups_on_host(args, keys);
  for (int32_t& id : ids) id = take_best_key(keys);
}

void weigh_on_host(const RouteArgs& args, std::span<const float> logits, std::span<const int32_t> ids,
                   std::span<float> weights) {
  const auto share = [&](float logit) {
    if (args.router == Router::kTopK) return logit;
    const bool is_sigmoid = args.router == Router::kDeepseekV3 || args.router == Router::kLlama4;
    return is_sigmoid ? exact_sigmoid(logit) : std::exp(logit - logits[ids[0]]);
  };
  std::ranges::transform(ids, weights.begin(), [&](int32_t id) { return share(logits[id]); });
  double total = 1;
  if (args.router == Router::kSoftmax) {
    total = std::transform_reduce(logits.begin(), logits.end(), 0.0, std::plus(), share);
  } else if (args.router != Router::kLlama4 && args.router != Router::kTopK) {
    total = std::accumulate(weights.begin(), weights.end(), 1e-20);
  }
  for (float& weight : weights) weight = static_cast<float>(weight / total) * args.scale;
}

}  // namespace

void run_on_host(Device& device, const RouteArgs& args) {
  device.parallel_for(args.tokens, [&](int64_t token) {
    std::array<float, kMaxExperts> held;
    const std::span logits(held.data(), args.experts);
    for (int32_t i = 0; i < args.logit_count(); ++i) {
      held[i] = load_as_float(args.logits, args.logit_format, token * args.logit_stride + i);
    }
    const std::span ids(args.ids + token * args.choices(), args.choices());
    const std::span weights(args.weights + token * args.choices(), args.choices());
    choose_on_host(args, logits, ids.first(args.top_k));
    weigh_on_host(args, logits, ids.first(args.top_k), weights.first(args.top_k));
    for (int32_t choice = args.top_k; choice < args.choices(); ++choice) {
      ids[choice] = args.experts + choice - args.top_k;
      weights[choice] = args.has_shared_gates != 0 ? exact_sigmoid(held[ids[choice]]) : 1;
    }
  });
}

}  // namespace gs
