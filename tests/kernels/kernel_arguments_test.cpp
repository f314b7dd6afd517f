// A user's registry holds cubins that earlier releases compiled, and the host must go on giving them what they expect.
// These are the values of version 1 of the arguments. Changing one takes a new version, and a way to serve the old.
#include <array>
#include <cstddef>

#include "kernels/args/tensor_core_args.h"
#include "tests/support/test.h"

namespace gs::test {
namespace {

using Offsets = std::array<int32_t, 7>;

Offsets shared_offsets(const TileShape& shape, int stages, int split_k) {
  const int block_bytes = PackedFormat::of(shape.weights, shape.activations, 128, false).block_bytes();
  const SharedLayout at = SharedLayout::of(shape, block_bytes, stages, split_k);
  return {at.tokens, at.weights, at.inbox, at.terms, at.scales, at.barriers, at.bytes};
}

}  // namespace

TEST_CASE("the tensor-core kernel's arguments stay where released cubins read them") {
  CHECK(offsetof(TensorCoreArgs, shared) == 640);
  CHECK(offsetof(TensorCoreArgs, packed) == 736);
  CHECK(offsetof(TensorCoreArgs, rows) == 832);
  CHECK(offsetof(TensorCoreArgs, epilogue) == 872);
  CHECK(offsetof(DenseArgs, schedule) == 1152);
  CHECK(offsetof(DenseSchedule, stream_k) == 80);
}

TEST_CASE("released tiles keep their layout of shared memory") {
  using enum Format;
  CHECK(shared_offsets({kBf16, kBf16, 64, 8, 256, true, 1, 1, 2, false}, 3, 4) ==
        Offsets{0, 12288, 110592, 112128, 112672, 112672, 112760});
  CHECK(shared_offsets({kBf16, kBf16, 128, 256, 64, true, 1, 1, 1, true}, 4, 1) ==
        Offsets{32768, 163840, 229376, 229376, 231424, 231424, 231528});
  CHECK(shared_offsets({kFp8Block, kFp8Block, 128, 160, 128, false, 1, 1, 1, true}, 5, 2) ==
        Offsets{40960, 122880, 40960, 225280, 227072, 229752, 229872});
  CHECK(shared_offsets({kFp8Block, kFp8Block, 256, 128, 128, false, 2, 1, 1, true}, 4, 1) ==
        Offsets{24576, 155648, 221184, 221184, 223232, 227392, 227496});
  CHECK(shared_offsets({kNvfp4, kBf16, 64, 16, 512, true, 1, 2, 2, false}, 3, 8) ==
        Offsets{0, 49152, 0, 104448, 105024, 105024, 105112});
}

}  // namespace gs::test
