#include "runtime/ops/gemm/spec/spec.h"

#include <algorithm>

#include "runtime/base/checked.h"
#include "runtime/base/error.h"

namespace gs {

int64_t block_length(const GemmSpec& spec) {
  switch (spec.weights) {
    case Format::kFp8Block: return 128;
    case Format::kNvfp4: return 16;
    case Format::kMxfp4: return 32;
    case Format::kInt4:
      return spec.group_size > 0 ? spec.group_size : round_up(std::max<int64_t>(spec.k, 1), 64).value();
    default: return 0;
  }
}

void check_addressable(const char* what, int64_t batch, int64_t rows, int64_t columns) {
  const auto padded = [](int64_t extent) { return round_up(std::max<int64_t>(extent, 1), 256); };
  if ((padded(rows) * padded(columns) * batch * sizeof(float)).overflowed()) {
    bad_input("the size of {} ({} x {} x {}) overflows 64 bits", what, batch, rows, columns);
  }
}

}  // namespace gs
