#include "tests/support/test.h"

#include <dlfcn.h>
#include <fmt/core.h>

#if GS_CATCH2_MAJOR >= 3
#include <catch2/interfaces/catch_interfaces_capture.hpp>
#endif

namespace gs::test {

bool has_gpu() {
  static const bool found = [] {
    void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (driver == nullptr) return false;
    const auto initialize = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
    const auto count_devices = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
    int count = 0;
    return initialize(0) == 0 && count_devices(&count) == 0 && count > 0;
  }();
  return found;
}

void report_skip(const std::string& reason) {
  fmt::print("SKIPPED {}: {}\n", Catch::getResultCapture().getCurrentTestName(), reason);
}

}  // namespace gs::test
