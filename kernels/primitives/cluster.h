// A CTA's place in the grid. Tile schedulers deal work to clusters: the CTAs that split one tile's K, or share loads.
// For sm_90a these are hardware clusters along x, of one CTA unless the launch asks for more. For any other target, a
// cluster is the CTAs of one blockIdx.x, ranked by blockIdx.y.
#pragma once

#include "kernels/args/portable.h"

namespace gs::ptx {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

GS_DEVICE int cluster_index() {
  int index;
  asm("mov.u32 %0, %%clusterid.x;" : "=r"(index));
  return index;
}

GS_DEVICE int cluster_count() {
  int count;
  asm("mov.u32 %0, %%nclusterid.x;" : "=r"(count));
  return count;
}

GS_DEVICE int rank_in_cluster() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

#else

GS_DEVICE int cluster_index() { return static_cast<int>(blockIdx.x); }
GS_DEVICE int cluster_count() { return static_cast<int>(gridDim.x); }
GS_DEVICE int rank_in_cluster() { return static_cast<int>(blockIdx.y); }

#endif

}  // namespace gs::ptx
