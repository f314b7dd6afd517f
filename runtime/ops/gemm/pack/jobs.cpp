#include "runtime/ops/gemm/pack/jobs.h"

#include "runtime/device/auxiliary.h"

namespace gs {
namespace {

template <class Job>
void run_pack_job(Device& device, const DeviceDescription& limits, std::string_view family, const Job& job,
                  int64_t threads, Stream stream) {
  if (limits.is_host()) return run_job_on_host(device, job);
  const Kernel& kernel = support_kernel(device.catalog(), family);
  Plan plan;
  plan.add({.kernel = &kernel,
            .grid = {.x = capped_grid(ceil_div(threads, kernel.threads), kernel.threads, limits.limits)},
            .block = {.x = kernel.threads}});
  device.launch(approve_and_load(device, limits, plan, "packing").launches()[0], job,
                {.stream = stream, .overlap = false});
}

}  // namespace

void start_job(Device& device, const DeviceDescription& limits, const PackJob& job, Stream stream) {
  if (job.input_order != nullptr && job.layout.k > 0) {
    PackJob sorting = job;
    sorting.sorts = 1;
    run_pack_job(device, limits, "pack", sorting, sorting.count(), stream);
  }
  run_pack_job(device, limits, "pack", job, job.count(), stream);
}

void start_job(Device& device, const DeviceDescription& limits, LosslessPackJob job, Stream stream) {
  using Pass = LosslessPackJob::Pass;
  for (const Pass pass : {Pass::kSurvey, Pass::kNumber, Pass::kEncode}) {
    job.pass = pass;
    const int64_t threads =
        pass == Pass::kNumber ? job.batch * LosslessPackJob::kNumberers : job.blocks() * LosslessPackJob::kRowPairs;
    if (threads > 0) run_pack_job(device, limits, "lossless_pack", job, threads, stream);
  }
}

void start_job(Device& device, const DeviceDescription& limits, const LosslessUnpackJob& job, Stream stream) {
  if (job.count() > 0) run_pack_job(device, limits, "lossless_unpack", job, job.count(), stream);
}

}  // namespace gs
