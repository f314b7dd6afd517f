// What destroyed operations leave behind for the CUDA graphs that still use it.
#pragma once

#include <memory>

#include "runtime/device/graph_references.h"

namespace gs {

// Keeps `parts`, which own `graphs`, for as long as those count any.
void retire(std::shared_ptr<void> parts, const GraphReferences& graphs);

// Destroys what no graph uses any more. That calls CUDA, which the driver's own notice of a graph's end must not do,
// and which would spoil a capture; so it is left to the next `prepare`.
void release_retired();

}  // namespace gs
