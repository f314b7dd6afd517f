// The tile schedulers to choose from, and the contract for another:
//
//   explicit Scheduler(const Args&);
//   bool next(const Args&, WorkItem&);         called by whole warps
//   static constexpr bool kMapEndsWithTokens;  whether every item's token_end is the end of the output
//
// and the members of WholeTiles, from which it can derive.
//
// Each role of a CTA makes its own from the kernel's arguments, and all must yield the same items. It is made, and
// `next` first called, before pdl_wait: one that reads what earlier kernels wrote waits itself. With split-K or K
// slices a CTA has at most one item, and all of a cluster or none have it.
#pragma once

#include "kernels/gemm/tile/dense_scheduler.h"
#include "kernels/gemm/tile/grouped_scheduler.h"
#include "kernels/gemm/tile/scheduler.h"
