// A job is a portable struct with `count()` and `operator()(index)`. The host runs it with parallel_for; a kernel
// takes it as its parameter and calls for_each_index, so any grid covers it.
#pragma once

#include "kernels/args/portable.h"

namespace gs {

constexpr int kJobThreads = 256;

#ifdef __CUDACC__
template <class Body>
GS_DEVICE void for_each_index(int64_t count, const Body& body) {
  const int64_t step = int64_t{gridDim.x} * blockDim.x;
  for (int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; index < count; index += step) body(index);
}
#endif

}  // namespace gs
