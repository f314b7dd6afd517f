// Runs the jobs of kernels/pack, on the host or as launches that pass the gate.
#pragma once

#include "kernels/pack/lossless_jobs.h"
#include "kernels/pack/pack_job.h"
#include "runtime/device/device.h"

namespace gs {

void start_job(Device& device, const DeviceDescription& limits, const PackJob& job, Stream stream);
void start_job(Device& device, const DeviceDescription& limits, LosslessPackJob job, Stream stream);  // every pass
void start_job(Device& device, const DeviceDescription& limits, const LosslessUnpackJob& job, Stream stream);

void run_job_on_host(Device& device, const PackJob& job);
void run_job_on_host(Device& device, const LosslessPackJob& job);  // one pass
void run_job_on_host(Device& device, const LosslessUnpackJob& job);

}  // namespace gs
