// For tests that bring their own data to the host backend and to a GPU.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/device/device.h"
#include "tests/support/test.h"

// Declares `void function(const char* device)`, and runs it as one test case on the host and as another on a GPU.
#define GS_TEST_ON_BOTH_DEVICES(function, name, tags)         \
  static void function(const char* device);                   \
  TEST_CASE(name ", on the host", tags) { function("host"); } \
  TEST_CASE(name ", on a GPU", tags "[gpu]") {                \
    GS_REQUIRE_GPU();                                         \
    function("cuda:0");                                       \
  }                                                           \
  static void function(const char* device)

namespace gs::test {

template <class Item>
class DeviceVector {
 public:
  DeviceVector(Device& device, const std::vector<Item>& items)
      : device_(device), size_(items.size()), memory_(device.allocate(bytes())) {
    device.upload(data(), items.data(), bytes(), nullptr);
  }

  Item* data() const { return reinterpret_cast<Item*>(memory_.get()); }

  std::vector<Item> read() const {
    std::vector<Item> items(size_);
    device_.download(items.data(), data(), bytes(), nullptr);
    return items;
  }

 private:
  int64_t bytes() const { return static_cast<int64_t>(size_ * sizeof(Item)); }

  Device& device_;
  size_t size_;
  Memory memory_;
};

}  // namespace gs::test
