// Where a command plans and runs: --device, --registry, --limit, --backend, --tactic and --timeout.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "runtime/device/open.h"
#include "tools/cli/command.h"
#include "tools/tuning/filter.h"
#include "tools/tuning/isolated_lab.h"

namespace gs {

Options site_options();
Option timeout_option();
Option no_cublaslt_option();
Option verbose_option();

enum class DeviceNeed { kLive, kDescription };

// Without --device: the host for --backend host, otherwise a GPU, which `local_rank` picks if a launcher gave one.
DeviceRequest read_device_request(const Arguments& arguments, DeviceNeed need, std::optional<int64_t> local_rank = {});

// Starts a worker. Do so before making the Site, so that both wait for the driver at once.
std::unique_ptr<IsolatedLab> start_lab(const Arguments& arguments, const DeviceRequest& device);

// What planning needs. It opens no CUDA context: only workers do.
class Site {
 public:
  Site(const Arguments& arguments, const DeviceRequest& request);

  const DeviceDescription& device() const { return device_; }
  const Catalog& catalog() const { return catalog_; }
  Target target() const { return {device_, catalog_}; }
  const TacticFilter& filter() const { return filter_; }

  // "NVIDIA H100 80GB HBM3", or "CPU (host backend)".
  std::string title() const;

 private:
  TacticFilter filter_;
  DeviceDescription device_;
  Catalog catalog_;
};

}  // namespace gs
