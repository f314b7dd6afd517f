// One way to run one grouped product: the part that the grouped tactics and the layer's have in common.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "kernels/args/grouped_tiles.h"
#include "runtime/ops/moe/spec/specs.h"
#include "runtime/ops/moe/steps/small_kernels.h"
#include "runtime/tactic/problem.h"

namespace gs {

// What a product's tiles of rows are.
enum class RowTiles {
  kSorted,     // from a tile map
  kSlots,      // for few tokens nothing is sorted: each choice of each token is a tile
  kTokenSums,  // the same, with a token's choices in one cluster, which adds them up
};

struct ProductCall {
  int64_t m = 0;
  const GroupedProduct* product = nullptr;  // null when only planning
  std::byte* workspace = nullptr;           // the call's, in which it may reserve more
  RowSchedule schedule = {};
  uint32_t* work_counter = nullptr;
  TokenSum token_sum = {};
  // A kernel that leads lets no later one start before the routing is complete, so one that follows reads it at once.
  bool leads = false;
  bool follows = false;
};

class ProductStep {
 public:
  struct Identity {
    std::string name;
    int tile_rows = 0;
    Backend backend = Backend::kRegistry;
    Tier tier = Tier::kNative;
    const Kernel* kernel = nullptr;
    std::vector<const Kernel*> step_kernels = {};  // of the steps around it
    const Kernel* standby = nullptr;               // as a tactic's
    bool can_write_fp8_blocks = false;
  };

  explicit ProductStep(Identity identity) : identity_(std::move(identity)) {}
  virtual ~ProductStep() = default;

  const Identity& identity() const { return identity_; }

  // As Tactic's.
  virtual Verdict list_steps(const ProductCall& call, Steps& steps) const = 0;

 private:
  Identity identity_;
};

using ProductSteps = std::vector<std::shared_ptr<const ProductStep>>;

// The tensor-core kernels that take these formats.
ProductSteps tile_products(const GroupedSpec& spec, RowTiles tiles, const Target& target);

// Those, with the copies or the separate epilogue that this shape needs, and for an awkward one the unaligned kernel.
ProductSteps tensor_core_products(const GroupedSpec& spec, RowTiles tiles, const Target& target);

// For sorted rows: the unaligned kernel as a fallback, for operands that a call has misaligned and cannot copy.
ProductSteps standby_products(const GroupedSpec& spec, const Target& target);

// For sorted rows in any format: the host's blockings, or the generic kernel.
ProductSteps plain_products(const GroupedSpec& spec, const Target& target);

}  // namespace gs
