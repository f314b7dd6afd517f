#pragma once

#include <atomic>
#include <cstdint>

#include "runtime/device/device.h"
#include "runtime/device/driver.h"

namespace gs {

// Counts the CUDA graphs that have captured its owner's launches, and so may still use its kernels and memory. It must
// live until `any` is false.
class GraphReferences {
 public:
  // Before launching on `stream`. Safe from many threads.
  void add_if_capturing(const Driver& api, Stream stream);

  bool any() const { return count_ > 0; }

 private:
  std::atomic<int64_t> count_ = 0;
  std::atomic<cuuint64_t> last_capture_ = UINT64_MAX;
};

}  // namespace gs
