#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/device/device.h"

namespace gs {

// Records launches and times their replay: CUDA graphs and events on a GPU, a plain clock on the host.
class Stopwatch {
 public:
  using Replay = std::function<void()>;

  virtual ~Stopwatch() = default;

  // For all of the worker's launches.
  virtual Stream stream() const = 0;

  // What `launches` refers to must outlive the result.
  virtual Replay record(std::function<void()> launches) = 0;

  // Plays them back to back and waits. On a GPU, the first one's time includes the latency of starting it.
  virtual std::vector<double> time_us(std::span<const Replay* const> replays) = 0;
};

// For a GPU, it keeps the context current on this thread.
std::unique_ptr<Stopwatch> make_stopwatch(Device& device);

}  // namespace gs
