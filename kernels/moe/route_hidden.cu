// Hidden states to expert ids and weights in one launch, for few tokens.
//
// A cluster takes eight tokens. Each block multiplies an eighth of K for all of them, and sends each token's partial
// logits to that token's block, which adds them in the order of K and routes it.
#include "kernels/args/route_hidden.h"
#include "kernels/formats/half_pair.h"
#include "kernels/moe/token_router.h"
#include "kernels/primitives/mma_sync.h"
#include "kernels/primitives/pdl.h"
#include "kernels/primitives/sm90/cluster.h"
#include "kernels/primitives/sm90/mbarrier.h"

namespace gs {
namespace {

using Shape = RouteHiddenShape;
using Vectors = uint4[Shape::kPassChunks];

// In the order of RouteHiddenShape::shared_bytes.
extern __shared__ __align__(16) float shared_floats[];

GS_DEVICE uint32_t address_of(const void* shared) { return static_cast<uint32_t>(__cvta_generic_to_shared(shared)); }

// A warp's part of the product. A lane loads eight neighbouring columns for two instructions, which only reorders K.
class PartialLogits {
 public:
  GS_DEVICE explicit PartialLogits(const RouteHiddenArgs& args)
      : args_(args),
        first_chunk_(ptx::rank_in_cluster() * args.shape.block_chunks()),
        token_(ptx::cluster_index() * Shape::kBlocks + lane_index() / 4) {}

  // Lane l ends with the logits 4 * (l % 4) to 4 * (l % 4) + 3 of its tile.
  GS_DEVICE void load_weights(int tile, int chunk) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = tile * Shape::kTileLogits + lane_index() / 8 * 4 + 2 * half + lane_index() / 4 % 2;
      load(args_.weights + int64_t{row} * args_.shape.hidden, row < args_.shape.logits, chunk, weights_[half]);
    }
  }

  GS_DEVICE void compute_and_send(uint32_t barrier, bool has_first_weights) {
    for (int tile = warp_index(); tile < args_.shape.tiles(); tile += Shape::kWarps) {
      float sums[2][4] = {};
      for (int chunk = 0; chunk < args_.shape.block_chunks(); chunk += Shape::kPassChunks, has_first_weights = false) {
        if (!has_first_weights) load_weights(tile, chunk);
        Vectors x;
        load(args_.x + token_ * args_.x_stride, has_token(), chunk, x);
        if (args_.format == Format::kFp16) {
          multiply<Format::kFp16>(x, sums);
        } else {
          multiply<Format::kBf16>(x, sums);
        }
      }
      const int first = ptx::rank_in_cluster() * args_.shape.padded_logits() + tile * Shape::kTileLogits;
      const float four[4] = {sums[0][0], sums[0][1], sums[1][0], sums[1][1]};
      const int owner = lane_index() / 4;
      if (has_token()) {
        ptx::st_async_v4(ptx::mapa(address_of(shared_floats + first + lane_index() % 4 * 4), owner), four,
                         ptx::mapa(barrier, owner));
      }
    }
  }

 private:
  GS_DEVICE bool has_token() const { return token_ < args_.route.tokens; }

  GS_DEVICE void load(const uint16_t* row, bool exists, int chunk, Vectors& to) const {
#pragma unroll
    for (int i = 0; i < Shape::kPassChunks; ++i) {
      const int column = (first_chunk_ + chunk + i) * Shape::kChunk + lane_index() % 4 * 8;
      const bool is_own = exists && chunk + i < args_.shape.block_chunks() && column < args_.shape.hidden;
      to[i] = is_own ? __ldcg(reinterpret_cast<const uint4*>(row + column)) : uint4{};
    }
  }

  template <Format kType>
  GS_DEVICE void multiply(const Vectors& x, float (&sums)[2][4]) const {
#pragma unroll
    for (int i = 0; i < Shape::kPassChunks; ++i) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint4& weights = weights_[half][i];
        const uint32_t words[4] = {weights.x, weights.y, weights.z, weights.w};
        ptx::mma_sync<kType>(sums[half], {x[i].x, 0, x[i].y, 0}, words);
        ptx::mma_sync<kType>(sums[half], {x[i].z, 0, x[i].w, 0}, words + 2);
      }
    }
  }

  const RouteHiddenArgs& args_;
  int first_chunk_;
  int token_;
  Vectors weights_[2];
};

// The totals replace the first block's partial logits.
GS_DEVICE void add_partial_logits(const RouteHiddenArgs& args) {
  const Format format = args.route.logit_format;
  for (int index = threadIdx.x; index < args.shape.logits; index += Shape::kThreads) {
    float sum = 0;
#pragma unroll
    for (int block = 0; block < Shape::kBlocks; ++block)
      sum += shared_floats[block * args.shape.padded_logits() + index];
    if (args.bias != nullptr) sum += half_to_float(args.format, args.bias[index]);
    shared_floats[index] = format == Format::kFp32 ? sum : half_to_float(format, float_to_half(format, sum));
  }
}

}  // namespace
}  // namespace gs

extern "C" __global__ void __launch_bounds__(gs::RouteHiddenShape::kThreads, 1)
    GS_ENTRY(const __grid_constant__ gs::RouteHiddenArgs args) {
  using namespace gs;
  const int padded = args.shape.padded_logits();
  auto* keys = reinterpret_cast<uint32_t*>(shared_floats + Shape::kBlocks * padded);
  const uint32_t barrier = address_of(keys + padded);
  const int token = static_cast<int>(blockIdx.x);
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(barrier, 1);
    ptx::fence_mbarrier_init();
  }
  __syncthreads();
  if (threadIdx.x == 0) ptx::mbarrier_arrive_expect_tx(barrier, Shape::kBlocks * padded * 4);
  __syncwarp();
  ptx::cluster_arrive();
  ptx::pdl_launch_dependents();
  PartialLogits partial(args);
  if (args.constant_weights != 0) partial.load_weights(warp_index(), 0);
  ptx::cluster_wait();
  ptx::pdl_wait();

  partial.compute_and_send(barrier, args.constant_weights != 0);
  if (token >= args.route.tokens) return;
  ptx::mbarrier_wait(barrier, 0);
  add_partial_logits(args);
  __syncthreads();
  if (warp_index() == 0) TokenRouter(args.route, shared_floats, Format::kFp32, 0).route(token, keys);
}
