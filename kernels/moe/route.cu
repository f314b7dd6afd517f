// Logits to expert ids and weights, one warp per token. Ties go to the lower index.
#include "kernels/args/moe.h"
#include "kernels/moe/score_key.h"
#include "kernels/moe/warp.h"
#include "kernels/primitives/pdl.h"

namespace gs {
namespace {

// The index of the largest of `count` keys. Every lane gets it.
GS_DEVICE int largest_key(const uint32_t* keys, int count) {
  uint32_t best = kExcludedKey;
  int where = count;
  for (int i = lane_index(); i < count; i += kLanes) {
    if (keys[i] > best) best = keys[i], where = i;
  }
  return __reduce_min_sync(kWholeWarp, best == __reduce_max_sync(kWholeWarp, best) ? where : count);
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
  GS_DEVICE TokenRouter(const RouteArgs& args, int64_t token) : args_(args), first_logit_(token * args.logit_stride) {}

  // Lane i gets the ith choice.
  GS_DEVICE int choose(uint32_t* keys) const {
    const bool is_deepseek = args_.router == Router::kDeepseekV3;
#pragma unroll 4
    for (int expert = lane_index(); expert < args_.experts; expert += kLanes) {
      float score = logit(expert);
      if (is_deepseek) score = exact_sigmoid(score) + (args_.bias != nullptr ? args_.bias[expert] : 0);
      keys[expert] = key_of_score(score);
    }
    if (is_deepseek && args_.groups > 1) {
      __syncwarp();
      exclude_weak_groups(args_, keys);
    }
    int chosen = 0;
    for (int i = 0; i < args_.top_k; ++i) {
      const int expert = largest_key(keys, args_.experts);
      if (expert % kLanes == lane_index()) keys[expert] = kExcludedKey;
      if (i == lane_index()) chosen = expert;
    }
    return chosen;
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

 private:
  GS_DEVICE float logit(int expert) const {
    return load_as_float(args_.logits, args_.logit_format, first_logit_ + expert);
  }

  const RouteArgs& args_;
  int64_t first_logit_;
};

}  // namespace
}  // namespace gs

extern "C" __global__ void __launch_bounds__(gs::kRouteThreads) GS_ENTRY(const __grid_constant__ gs::RouteArgs args) {
  using namespace gs;
  extern __shared__ uint32_t keys[];
  ptx::pdl_launch_dependents();
  ptx::pdl_wait();

  const int64_t warps = warp_count();
  for (int64_t token = blockIdx.x * warps + warp_index(); token < args.tokens; token += gridDim.x * warps) {
    const TokenRouter router(args, token);
    const int chosen = router.choose(keys + warp_index() * args.experts);
    const float weight = router.weigh(chosen) * args.scale;
    if (lane_index() < args.top_k) {
      args.ids[token * args.top_k + lane_index()] = chosen;
      args.weights[token * args.top_k + lane_index()] = weight;
    }
  }
}
