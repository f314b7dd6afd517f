#pragma once

#include "kernels/args/portable.h"

namespace gs {

// Sets bits in a status word that other threads may be setting too.
GS_PORTABLE void report_flags(uint32_t* status, uint32_t flags) {  // NOLINT(readability-non-const-parameter): it writes
#ifdef __CUDACC__
  atomicOr(status, flags);
#else
  __atomic_fetch_or(status, flags, __ATOMIC_RELAXED);
#endif
}

}  // namespace gs
