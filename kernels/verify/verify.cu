// Verification's own kernels, one per value of the knob "job".
#include "kernels/primitives/grid_stride.h"
#include "kernels/verify/compare.h"
#include "kernels/verify/fill.h"
#include "kernels/verify/normalization.h"
#include "kernels/verify/product_tiles.h"
#include "kernels/verify/quantization.h"

namespace gs::verify {

enum class JobName { kFill, kProduct, kCompare, kQuantization, kNormalization };

template <JobName>
struct Driver;

template <>
struct Driver<JobName::kFill> {
  using Job = Fill;
  GS_DEVICE static void run(const Job& job) { for_each_index(job.count(), job); }
};

template <>
struct Driver<JobName::kQuantization> {
  using Job = Quantization;
  GS_DEVICE static void run(const Job& job) { for_each_index(job.count(), job); }
};

template <>
struct Driver<JobName::kNormalization> {
  using Job = Normalization;
  GS_DEVICE static void run(const Job& job) { for_each_index(job.count(), job); }
};

template <>
struct Driver<JobName::kProduct> {
  using Job = Product;
  GS_DEVICE static void run(const Job& job) { compute_tiles(job); }
};

template <>
struct Driver<JobName::kCompare> {
  using Job = Compare;
  GS_DEVICE static void run(const Job& job) {
    Tally own = {};
    for_each_index(job.count(), [&](int64_t index) { own.add(job(index)); });
    for (int distance = 16; distance > 0; distance /= 2) {
      const auto theirs = [&](uint64_t value) { return __shfl_xor_sync(0xFFFFFFFF, value, distance); };
      own.add({theirs(own.wrong), theirs(own.strays), theirs(own.first), theirs(own.digest)});
    }
    if (threadIdx.x % 32 != 0) return;
    const auto word = [](uint64_t& value) { return reinterpret_cast<unsigned long long*>(&value); };
    Tally& total = job.report->tally;
    atomicAdd(word(total.digest), own.digest);
    if (own.first == 0) return;
    atomicAdd(word(total.wrong), own.wrong);
    atomicAdd(word(total.strays), own.strays);
    atomicMax(word(total.first), own.first);
  }
};

using Chosen = Driver<JobName::GS_JOB>;

// Elsewhere the product does not fit the registers of two blocks, and FP64 is mostly too slow to need them.
constexpr int kBlocksPerSm = __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000 ? 2 : 1;

}  // namespace gs::verify

extern "C" __global__ void __launch_bounds__(gs::kJobThreads, gs::verify::kBlocksPerSm)
    GS_ENTRY(const __grid_constant__ gs::verify::Chosen::Job job) {
  gs::verify::Chosen::run(job);
}
