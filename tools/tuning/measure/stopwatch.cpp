#include "tools/tuning/measure/stopwatch.h"

#include <type_traits>
#include <utility>

#include "runtime/device/cuda_device.h"
#include "tools/tuning/measure/elapsed.h"

namespace gs {
namespace {

class ClockStopwatch final : public Stopwatch {
 public:
  Stream stream() const override { return nullptr; }
  Replay record(std::function<void()> launches) override { return launches; }

  std::vector<double> time_us(std::span<const Replay* const> replays) override {
    std::vector<double> times;
    for (const Replay* replay : replays) {
      const Elapsed elapsed;
      (*replay)();
      times.push_back(elapsed.microseconds());
    }
    return times;
  }
};

template <class Handle>
using SharedHandle = std::shared_ptr<std::remove_pointer_t<Handle>>;

class GraphStopwatch final : public Stopwatch {
 public:
  explicit GraphStopwatch(const CudaDevice& device) : api_(device.api()), scope_(device.bind()) {
    CUstream stream = nullptr;
    api_.check(api_.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
    stream_.reset(stream, api_.cuStreamDestroy);
  }

  Stream stream() const override { return stream_.get(); }

  Replay record(std::function<void()> launches) override {
    CUgraphExec handle = nullptr;
    api_.check(api_.cuGraphInstantiate(&handle, capture(launches).get(), 0), "instantiating a graph");
    const SharedHandle<CUgraphExec> graph(handle, api_.cuGraphExecDestroy);
    api_.check(api_.cuGraphUpload(handle, stream_.get()), "uploading a graph");
    return [this, graph] { api_.check(api_.cuGraphLaunch(graph.get(), stream_.get()), "launching a graph"); };
  }

  std::vector<double> time_us(std::span<const Replay* const> replays) override {
    while (marks_.size() <= replays.size()) add_mark();
    for (size_t i = 0; i <= replays.size(); ++i) {
      api_.check(api_.cuEventRecord(marks_[i].get(), stream_.get()), "recording an event");
      if (i < replays.size()) (*replays[i])();
    }
    api_.check(api_.cuStreamSynchronize(stream_.get()), "replaying a graph");
    std::vector<double> times;
    for (size_t i = 0; i < replays.size(); ++i) {
      float milliseconds = 0;
      api_.check(api_.cuEventElapsedTime(&milliseconds, marks_[i].get(), marks_[i + 1].get()), "reading an event");
      times.push_back(milliseconds * 1000.0);
    }
    return times;
  }

 private:
  SharedHandle<CUgraph> capture(const std::function<void()>& launches) {
    api_.check(api_.cuStreamBeginCapture(stream_.get(), CU_STREAM_CAPTURE_MODE_GLOBAL), "starting a capture");
    CUgraph graph = nullptr;
    try {
      launches();
    } catch (...) {  // a spoilt capture must still be ended
      if (api_.cuStreamEndCapture(stream_.get(), &graph) == CUDA_SUCCESS) api_.cuGraphDestroy(graph);
      throw;
    }
    api_.check(api_.cuStreamEndCapture(stream_.get(), &graph), "capturing a graph");
    return {graph, api_.cuGraphDestroy};
  }

  void add_mark() {
    CUevent event = nullptr;
    api_.check(api_.cuEventCreate(&event, CU_EVENT_DEFAULT), "creating an event");
    marks_.emplace_back(event, api_.cuEventDestroy);
  }

  const Driver& api_;
  ContextScope scope_;
  SharedHandle<CUstream> stream_;
  std::vector<SharedHandle<CUevent>> marks_;
};

}  // namespace

std::unique_ptr<Stopwatch> make_stopwatch(Device& device) {
  if (const CudaDevice* gpu = as_cuda(device)) return std::make_unique<GraphStopwatch>(*gpu);
  return std::make_unique<ClockStopwatch>();
}

}  // namespace gs
