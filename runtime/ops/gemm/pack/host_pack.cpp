#include <array>

#include "runtime/ops/gemm/pack/jobs.h"

namespace gs {
namespace {

template <class Job>
void run_in_groups(Device& device, const Job& job, int group_size) {
  device.parallel_for(job.count() / group_size, [&](int64_t group) {
    for (int i = 0; i < group_size; ++i) job(group * group_size + i);
  });
}

// NOLINTBEGIN(modernize-avoid-c-arrays): the job is shared with a kernel
void number_matrix(const LosslessPackJob& job, int64_t part) {
  uint64_t sums[LosslessPackJob::kNumberers];
  for (int i = 0; i < LosslessPackJob::kNumberers; ++i) sums[i] = job.count_slots(part, i);
  for (int i = 0; i < LosslessPackJob::kNumberers; ++i) job.number_slots(part, i, sums);
}

void visit_block(const LosslessPackJob& job, const LosslessPackJob::Block& block) {
  if (job.is_refused(block)) return;
  std::array<LosslessRowPair, LosslessPackJob::kRowPairs> pairs;
  uint8_t counts[LosslessPackJob::kRowPairs];
  for (int i = 0; i < LosslessPackJob::kRowPairs; ++i) counts[i] = job.analyse(block, i, pairs[i]);
  for (int i = 0; i < LosslessPackJob::kRowPairs; ++i) job.finish(block, i, pairs[i], counts);
}
// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace

void run_job_on_host(Device& device, const PackJob& job) { run_in_groups(device, job, PackJob::kRowPairs); }

void run_job_on_host(Device& device, const LosslessPackJob& job) {
  if (job.pass == LosslessPackJob::Pass::kNumber) {
    device.parallel_for(job.batch, [&](int64_t part) { number_matrix(job, part); });
  } else {
    device.parallel_for(job.blocks(), [&](int64_t index) { visit_block(job, job.block_at(index)); });
  }
}

void run_job_on_host(Device& device, const LosslessUnpackJob& job) {
  run_in_groups(device, job, LosslessUnpackJob::kThreads);
}

}  // namespace gs
