#include "kernels/pack/pack_job.h"
#include "runtime/ops/gemm/pack/packing.h"

namespace gs {

void pack_on_host(Device& device, const PackJob& job) {
  device.parallel_for(job.count() / PackJob::kRowPairs, [&](int64_t run) {
    for (int row_pair = 0; row_pair < PackJob::kRowPairs; ++row_pair) job(run * PackJob::kRowPairs + row_pair);
  });
}

}  // namespace gs
