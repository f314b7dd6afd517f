#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/verify/numbers.h"
#include "runtime/ops/moe/reference/test_routing.h"

namespace gs {
namespace {

// Scores closer than this may be ordered either way in FP32.
constexpr double kSafeMargin = 1e-5;

double unit_draw(uint64_t seed, uint64_t index) {
  return static_cast<double>(verify::mix(seed, index) >> 11) * 0x1p-53;
}
double logistic(double logit) { return 1 / (1 + std::exp(-logit)); }

struct TopScores {
  std::vector<int32_t> best;
  double margin = std::numeric_limits<double>::infinity();  // between neighbours, up to the first left out
};

TopScores top_scores(const std::vector<double>& scores, int64_t count) {
  TopScores top;
  top.best.resize(scores.size());
  std::iota(top.best.begin(), top.best.end(), 0);
  const int64_t sorted = std::min(count + 1, std::ssize(scores));
  std::partial_sort(top.best.begin(), top.best.begin() + sorted, top.best.end(),
                    [&](int32_t a, int32_t b) { return scores[a] != scores[b] ? scores[a] > scores[b] : a < b; });
  for (int64_t i = 1; i < sorted; ++i) top.margin = std::min(top.margin, scores[top.best[i - 1]] - scores[top.best[i]]);
  top.best.resize(count);
  return top;
}

TopScores choose_as_deepseek(const MoeSpec& spec, const std::vector<double>& logits, const std::vector<float>& bias) {
  std::vector<double> scores(logits.size());
  for (size_t i = 0; i < scores.size(); ++i) scores[i] = logistic(logits[i]) + bias[i];
  if (spec.router.groups == 1) return top_scores(scores, spec.routed_choices());
  const int64_t size = spec.routed_experts() / spec.router.groups;
  std::vector<double> group_scores;
  for (auto first = scores.begin(); first != scores.end(); first += size) {
    const TopScores two = top_scores({first, first + size}, 2);
    group_scores.push_back(first[two.best[0]] + first[two.best[1]]);
  }
  const TopScores groups = top_scores(group_scores, spec.router.top_groups);
  std::vector<double> kept(scores.size(), -std::numeric_limits<double>::infinity());
  for (const int32_t group : groups.best) std::copy_n(scores.begin() + group * size, size, kept.begin() + group * size);
  TopScores top = top_scores(kept, spec.routed_choices());
  top.margin = std::min(top.margin, groups.margin);
  return top;
}

double reference_weight(Router method, const std::vector<double>& logits, const std::vector<int32_t>& chosen,
                        int32_t id) {
  double total = 0;
  switch (method) {
    case Router::kSoftmax:
      for (const double logit : logits) total += std::exp(logit);
      return std::exp(logits[id]) / total;
    case Router::kRenormalize:
    case Router::kRenormalizeNaive:
      for (const int32_t other : chosen) total += std::exp(logits[other]);
      return std::exp(logits[id]) / total;
    case Router::kDeepseekV3:
      for (const int32_t other : chosen) total += logistic(logits[other]);
      return logistic(logits[id]) / total;
    case Router::kLlama4: return logistic(logits[id]);
    default: return logits[id];
  }
}

// Makes logits that favour the token's drawn ids, and replaces those by the router's answer.
void route_test_token(const MoeSpec& spec, int64_t token, uint64_t seed, TestRouting& routing) {
  const verify::Number number = verify::number_of(spec.router.logit_format);
  const int64_t top_k = spec.traffic().top_k;
  std::vector<double> logits(spec.logit_count());
  do {
    seed = verify::mix(seed, token);
    for (size_t i = 0; i < logits.size(); ++i) logits[i] = 4 * unit_draw(seed, i) - 4;
    for (const int32_t id : std::span(routing.ids).subspan(token * top_k, top_k)) {
      if (id < std::ssize(logits)) logits[id] += 4;
    }
    for (double& logit : logits) logit = verify::narrowed(number, logit);
  } while (!route_by_logits(spec, logits, token, routing));
  routing.logits.insert(routing.logits.end(), logits.begin(), logits.end());
}

// The first slot keeps an expert of this device, so that something is always computed.
void roughen_routing(const Traffic& traffic, uint64_t seed, TestRouting& routing) {
  constexpr size_t kMostPaddingTokens = 4;
  const std::array<int32_t, 3> bad_ids = {static_cast<int32_t>(traffic.total), -2, std::numeric_limits<int32_t>::max()};
  for (int64_t slot = 0; slot < std::ssize(routing.ids); ++slot) {
    const int64_t token = slot / traffic.top_k;
    const bool is_first = slot % traffic.top_k == 0;
    int32_t& id = routing.ids[slot];
    const uint64_t lot = verify::mix(seed, slot) % 32;
    if (is_first && token % 3 == 0) {
      id = static_cast<int32_t>(traffic.first_expert() + traffic.experts * 2 / 3);
    } else if (lot < 2) {
      id = -1;
    } else if (lot < 4 && !is_first) {
      id = routing.ids[slot - 1];
    } else if (lot == 4) {
      id = bad_ids.at(slot % bad_ids.size());
    }
    if (token % 6 == 2 && token / 6 < static_cast<int64_t>(kMostPaddingTokens)) {
      id = -1;
      if (is_first) routing.padding_tokens.push_back(token);
    }
    if (id < 0 || id >= traffic.total) routing.weights[slot] = std::numeric_limits<float>::quiet_NaN();
    routing.has_bad_id |= id < -1 || id >= traffic.total;
  }
}

}  // namespace

bool route_by_logits(const MoeSpec& spec, const std::vector<double>& logits, int64_t token, TestRouting& routing) {
  const bool is_deepseek = spec.router.method == Router::kDeepseekV3;
  const std::vector<double> routed(logits.begin(), logits.begin() + spec.routed_experts());
  const TopScores top =
      is_deepseek ? choose_as_deepseek(spec, routed, routing.bias) : top_scores(routed, spec.routed_choices());
  if (is_deepseek && top.margin < kSafeMargin) return false;
  int64_t slot = token * spec.traffic().top_k;
  const auto choose = [&](int32_t id, double weight) {
    routing.ids[slot] = id;
    routing.weights[slot++] = static_cast<float>(weight);
  };
  for (const int32_t id : top.best)
    choose(id, spec.router.scale * reference_weight(spec.router.method, routed, top.best, id));
  for (auto id = static_cast<int32_t>(routed.size()); id < spec.traffic().total; ++id)
    choose(id, spec.router.has_shared_gates ? logistic(logits[id]) : 1);
  return true;
}

// Most scores are then negative, so an expert that is masked with zero would win.
std::vector<float> draw_router_bias(const MoeSpec& spec, uint64_t seed) {
  std::vector<float> bias(spec.router.method == Router::kDeepseekV3 ? spec.routed_experts() : 0);
  for (size_t i = 0; i < bias.size(); ++i) bias[i] = static_cast<float>(0.3 * unit_draw(~seed, i) - 1.1);
  return bias;
}

TestRouting make_test_routing(const MoeSpec& spec, FixtureKind kind, int64_t tokens, uint64_t seed) {
  const Traffic& traffic = spec.traffic();
  TestRouting routing;
  routing.ids = kind == FixtureKind::kTiming ? traffic.draw_typical(tokens, seed) : traffic.draw(tokens, seed);
  routing.weights.resize(routing.ids.size());
  if (spec.routes()) {
    routing.bias = draw_router_bias(spec, seed);
    for (int64_t token = 0; token < tokens; ++token) route_test_token(spec, token, seed + 1, routing);
    return routing;
  }
  for (size_t slot = 0; slot < routing.ids.size(); ++slot) {
    routing.weights[slot] = static_cast<float>((0.5 + unit_draw(~seed, slot)) / std::sqrt(traffic.top_k));
  }
  if (kind == FixtureKind::kExact) roughen_routing(traffic, seed + 1, routing);
  return routing;
}

}  // namespace gs
