#include "tests/support/serving.h"

#include <sstream>

#include "runtime/device/cuda_device.h"

namespace gs::test {

Fields fields_of(const std::string& text) {
  Fields fields;
  std::istringstream pairs(text);
  for (std::string pair; pairs >> pair;) {
    const size_t equals = pair.find('=');
    fields.set(pair.substr(0, equals), value_from_text(pair.substr(equals + 1)));
  }
  return fields;
}

std::vector<Fields> one_of_each_operation() {
  return {
      fields_of("op=gemm n=384 k=512"),
      fields_of("op=gemm n=200 k=736 weights=nvfp4 bias=channel"),
      fields_of("op=gemm n=136 k=1056 batch=2 weights=nvfp4 activations=nvfp4 layout=plain"),
      fields_of("op=grouped experts=3 n=144 k=256 gather=true nonlinearity=swiglu"),
      fields_of("op=moe experts=6 top_k=2 hidden=256 intermediate=128 weights=fp8_block router=softmax"),
      fields_of("op=quantize k=1056 output=nvfp4 dynamic=true"),
      fields_of("op=permute features=100 width=12"),
      fields_of("op=permute features=100 width=12 inputs=2 outputs=3 repeats=5 backward=true"),
      fields_of("op=grouped experts=4 n=136 k=192 gather=true"),
      fields_of("op=moe experts=8 top_k=2 hidden=128 intermediate=96"),
      fields_of("op=norm k=1056 output=fp8_row residual=true"),
      fields_of("op=gemm n=136 k=256 weights=int4 group_size=64 act_order=true"),
  };
}

std::shared_ptr<Runner> runner_on(const std::string& device, RunnerSettings settings) {
  // The primary context would otherwise be made anew for each runner.
  static const auto held = has_gpu() ? open_device({.name = "cuda:0"}) : nullptr;
  settings.device.name = device;
  return std::make_shared<Runner>(settings, open_device(settings.device));
}

std::shared_ptr<void> new_stream(Device& device) {
  const CudaDevice* cuda = as_cuda(device);
  if (cuda == nullptr) return nullptr;
  const ContextScope scope = cuda->bind();
  CUstream stream = nullptr;
  cuda->api().check(cuda->api().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
  return {stream, cuda->api().cuStreamDestroy};
}

std::function<void()> captured(Device& device, Stream stream, const std::function<void()>& work) {
  const CudaDevice& cuda = *as_cuda(device);
  const Driver& api = cuda.api();
  auto* const capturing = static_cast<CUstream>(stream);
  const ContextScope scope = cuda.bind();
  CUgraph graph = nullptr;
  api.check(api.cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL), "starting a capture");
  try {
    work();
  } catch (...) {
    api.cuStreamEndCapture(capturing, &graph);
    throw;
  }
  api.check(api.cuStreamEndCapture(capturing, &graph), "ending a capture");
  CUgraphExec instance = nullptr;
  api.check(api.cuGraphInstantiate(&instance, graph, 0), "instantiating a graph");
  api.cuGraphDestroy(graph);
  return [&cuda, capturing, owned = std::shared_ptr<CUgraphExec_st>(instance, api.cuGraphExecDestroy)] {
    const ContextScope bound = cuda.bind();
    cuda.api().check(cuda.api().cuGraphLaunch(owned.get(), capturing), "replaying a graph");
  };
}

Served::Served(std::shared_ptr<const Prepared> prepared, int64_t m)
    : prepared_(std::move(prepared)),
      m_(m),
      stream_(new_stream(prepared_->device())),
      fixture_(prepared_->problem().fixture(prepared_->device(), {.m = m, .stream = stream()})),
      workspace_bytes_(prepared_->workspace_bytes()),
      workspace_(prepared_->device().allocate(workspace_bytes_)) {
  prepared_->device().fill(workspace_.get(), 0xFF, workspace_bytes_, stream());
  poison();
}

Served::Served(const std::shared_ptr<Runner>& runner, const Fields& fields, int64_t m)
    : Served(std::make_shared<Prepared>(runner, make_problem(fields), m), m) {}

}  // namespace gs::test
