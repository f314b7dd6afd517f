#include "runtime/device/graph_references.h"

namespace gs {

void GraphReferences::add_if_capturing(const Driver& api, Stream stream) {
  if (stream == nullptr || stream == CU_STREAM_LEGACY) return;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t capture = 0;
  CUgraph graph = nullptr;
  // A bad stream is for the launch to report.
  if (api.capture_info(static_cast<CUstream>(stream), &status, &capture, &graph, nullptr, nullptr, nullptr) !=
      CUDA_SUCCESS)
    return;
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE || last_capture_.exchange(capture) == capture) return;

  // The driver calls this on a thread of its own, once the graph, its copies and their launches are all gone. If it
  // refuses the object, the count stays up for good.
  ++count_;
  const CUhostFn on_release = [](void* self) { --static_cast<GraphReferences*>(self)->count_; };
  CUuserObject object = nullptr;
  if (api.cuUserObjectCreate(&object, this, on_release, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) == CUDA_SUCCESS) {
    api.cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  }
}

}  // namespace gs
