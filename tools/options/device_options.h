// Where a command plans and runs: --device, --registry, --limit, --backend, --tactic and --timeout.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "runtime/device/open.h"
#include "tools/options/command.h"
#include "tools/tuning/measure/isolated_profiler.h"
#include "tools/tuning/search/filter.h"

namespace gs {

Options device_options();
Option timeout_option();
Option no_cublaslt_option();

TacticFilter read_tactic_filter(const Arguments& arguments);

enum class DeviceNeed { kLive, kDescription };

// Without --device: the host for --backend host, otherwise a GPU, which `local_rank` picks if a launcher gave one.
DeviceRequest read_device_request(const Arguments& arguments, DeviceNeed need, std::optional<int64_t> local_rank = {});

// Starts a worker. Do so before making the SelectedDevice, so that both wait for the driver at once.
std::unique_ptr<IsolatedProfiler> start_profiler(const Arguments& arguments, const DeviceRequest& device);

// What planning needs. It opens no CUDA context: only workers do.
class SelectedDevice : public ResolvedDevice {
 public:
  // Prints the catalog's warnings.
  explicit SelectedDevice(const DeviceRequest& request);

  Target target() const { return {description(), catalog()}; }
};

}  // namespace gs
