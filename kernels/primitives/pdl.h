// Programmatic dependent launch (PDL). Before sm_90 there is none, and these do nothing.
#pragma once

#include "kernels/args/portable.h"

namespace gs::ptx {

// Until this returns, earlier kernels of the stream may still be reading and writing global memory.
GS_DEVICE void pdl_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Once every CTA has called this, the next kernel may start.
GS_DEVICE void pdl_launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace gs::ptx
