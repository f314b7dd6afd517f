// One token's logits to its expert ids and weights, by one warp. Ties go to the lower index.
#pragma once

#include "kernels/args/moe.h"
#include "kernels/moe/score_key.h"
#include "kernels/moe/warp.h"

namespace gs {

// Where the largest of the lanes' keys is. Every lane gets it.
GS_DEVICE int best_of_warp(uint32_t key, int where, int count) {
  return __reduce_min_sync(kWholeWarp, key == __reduce_max_sync(kWholeWarp, key) ? where : count);
}

// Lane i gets the index of the ith largest key. Each lane holds its keys in registers, as a decode step waits for this.
template <int kHeld>
GS_DEVICE int largest_held_keys(const uint32_t* keys, int count, int wanted) {
  uint32_t held[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i)
    held[i] = lane_index() + i * kLanes < count ? keys[lane_index() + i * kLanes] : kExcludedKey;
  int chosen = 0;
  for (int rank = 0; rank < wanted; ++rank) {
    uint32_t best = kExcludedKey;
    int where = count;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (held[i] > best) best = held[i], where = lane_index() + i * kLanes;
    }
    const int winner = best_of_warp(best, where, count);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) held[i] = winner == lane_index() + i * kLanes ? kExcludedKey : held[i];
    if (rank == lane_index()) chosen = winner;
  }
  return chosen;
}

// The same for any count.
GS_DEVICE int largest_keys(uint32_t* keys, int count, int wanted) {
  if (count <= 4 * kLanes) return largest_held_keys<4>(keys, count, wanted);
  if (count <= 8 * kLanes) return largest_held_keys<8>(keys, count, wanted);
  if (count <= 16 * kLanes) return largest_held_keys<16>(keys, count, wanted);
  int chosen = 0;
  for (int rank = 0; rank < wanted; ++rank) {
    uint32_t best = kExcludedKey;
    int where = count;
    for (int i = lane_index(); i < count; i += kLanes) {
      if (keys[i] > best) best = keys[i], where = i;
    }
    const int winner = best_of_warp(best, where, count);
    if (winner % kLanes == lane_index()) keys[winner] = kExcludedKey;
    if (rank == lane_index()) chosen = winner;
  }
  return chosen;
}

// A group scores the sum of its two best experts. Those of all but the best groups are excluded.
GS_DEVICE void exclude_weak_groups(const RouteArgs& args, uint32_t* keys) {
  const int lane = lane_index();
  const int size = args.experts / args.groups;
  uint32_t group_key = kExcludedKey;
  if (lane < args.groups) {
    uint32_t first = kExcludedKey;
    uint32_t second = kExcludedKey;
    for (int i = 0, at = lane % size; i < size; ++i, at = at + 1 == size ? 0 : at + 1) {  // staggered over the banks
      const uint32_t key = keys[lane * size + at];
      second = max(second, min(first, key));
      first = max(first, key);
    }
    group_key = key_of_score(score_of_key(first) + score_of_key(second));
  }
  int better = 0;
  for (int group = 0; group < args.groups; ++group) {
    const uint32_t other = __shfl_sync(kWholeWarp, group_key, group);
    better += other > group_key || (other == group_key && group < lane);
  }
  const uint32_t kept = __ballot_sync(kWholeWarp, better < args.top_groups);
  __syncwarp();
  for (int expert = lane; expert < args.experts; expert += kLanes) {
    if ((kept >> (expert / size) & 1) == 0) keys[expert] = kExcludedKey;
  }
}

class TokenRouter {
 public:
  GS_DEVICE TokenRouter(const RouteArgs& args, const void* logits, Format format, int64_t first_logit)
      : args_(args), logits_(logits), format_(format), first_logit_(first_logit) {}

  // `keys` is the warp's own shared memory, with a word for each expert.
  GS_DEVICE void route(int64_t token, uint32_t* keys) const {
    int chosen = choose(keys);
    float weight = weigh(chosen) * args_.scale;
    if (lane_index() >= args_.choices()) return;
    if (lane_index() >= args_.top_k) {
      chosen = args_.experts + lane_index() - args_.top_k;
      weight = args_.has_shared_gates != 0 ? exact_sigmoid(logit(chosen)) : 1;
    }
    args_.ids[token * args_.choices() + lane_index()] = chosen;
    args_.weights[token * args_.choices() + lane_index()] = weight;
  }

 private:
  static constexpr int kInFlight = 8;

  // Lane i gets the ith choice.
  GS_DEVICE int choose(uint32_t* keys) const {
    const bool is_deepseek = args_.router == Router::kDeepseekV3;
    for (int first = lane_index(); first < args_.experts; first += kInFlight * kLanes) {
      float scores[kInFlight];
      float biases[kInFlight] = {};
      if (is_deepseek && args_.bias != nullptr) load_together(args_.bias, first, biases);
      load_logits(first, scores);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * kLanes >= args_.experts) break;
        keys[first + i * kLanes] = key_of_score(is_deepseek ? exact_sigmoid(scores[i]) + biases[i] : scores[i]);
      }
    }
    if (is_deepseek && args_.groups > 1) {
      __syncwarp();
      exclude_weak_groups(args_, keys);
    }
    return largest_keys(keys, args_.experts, args_.top_k);
  }

  GS_DEVICE float weigh(int chosen) const {
    const bool has_choice = lane_index() < args_.top_k;
    const float own = logit(chosen);
    const float largest = __shfl_sync(kWholeWarp, own, 0);
    switch (args_.router) {
      case Router::kSoftmax: {
        float total = 0;
        for (int expert = lane_index(); expert < args_.experts; expert += kLanes)
          total += expf(logit(expert) - largest);
        return expf(own - largest) / warp_sum(total);
      }
      case Router::kRenormalize:
      case Router::kRenormalizeNaive: {
        const float share = has_choice ? expf(own - largest) : 0;
        return share / warp_sum(share);
      }
      case Router::kDeepseekV3: {
        const float share = has_choice ? exact_sigmoid(own) : 0;
        return share / (warp_sum(share) + 1e-20F);
      }
      case Router::kLlama4: return exact_sigmoid(own);
      default: return own;
    }
  }

  // No load waits for another. Past the last expert they repeat it.
  template <class Value>
  GS_DEVICE void load_together(const Value* row, int first, Value (&values)[kInFlight]) const {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) values[i] = row[min(first + i * kLanes, args_.experts - 1)];
  }

  GS_DEVICE void load_logits(int first, float (&logits)[kInFlight]) const {
    if (format_ == Format::kFp32)
      return load_together(static_cast<const float*>(logits_) + first_logit_, first, logits);
    uint16_t halves[kInFlight];
    load_together(static_cast<const uint16_t*>(logits_) + first_logit_, first, halves);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) logits[i] = half_to_float(format_, halves[i]);
  }

  GS_DEVICE float logit(int expert) const { return load_as_float(logits_, format_, first_logit_ + expert); }

  const RouteArgs& args_;
  const void* logits_;
  Format format_;
  int64_t first_logit_;
};

}  // namespace gs
