// What a source of the families "gemm" and "grouped" builds on, whether it is built in or given with --source-dir:
//
//   run_tensor_core_gemm<Scheduler, Tokens>(args)   the whole kernel, for Tile::kThreads threads
//   ContiguousTokens, GatheredTokens                its token loaders
#pragma once

#include "kernels/gemm/sm90/gather_loader.h"
#include "kernels/gemm/sm90/kernel.h"

namespace gs {

using DenseArgs = DenseKernelArgs<Sm90Args>;
using GroupedArgs = GroupedKernelArgs<Sm90Args>;

// Its warp is the first to need each work item.
constexpr int kLeadingThread = Sm90::kFirstLoaderThread;

}  // namespace gs
