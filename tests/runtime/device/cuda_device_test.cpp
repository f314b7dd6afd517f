// CudaDevice against a fake driver, so these need no GPU.
#include "runtime/device/cuda_device.h"

#include <cstring>
#include <map>

#include "kernels/pack/pack_job.h"
#include "runtime/base/error.h"
#include "runtime/device/auxiliary.h"
#include "runtime/ops/gemm/pack/packing.h"
#include "runtime/runner/prepared.h"
#include "runtime/runner/runner.h"
#include "tests/support/test.h"

namespace gs::test {
namespace {

struct FakeGpu {
  std::vector<CUcontext> contexts;  // the stack of current ones
  int retains = 0;
  int modules = 0;
  int dynamic_shared_bytes = 0;
  size_t parameter_bytes = 8;
  CUcontext stream_owner = nullptr;
  CUresult launch_result = CUDA_SUCCESS;
  CUcontext launched_in = nullptr;
  CUlaunchConfig config = {};
  std::map<CUlaunchAttributeID, CUlaunchAttributeValue> attributes;
  int64_t argument = 0;
  unsigned long long context_id = 1;
  std::optional<cuuint64_t> capture;
  std::vector<std::function<void()>> graph_objects;  // each one's destructor
};

FakeGpu fake;
int fake_handles[3];  // NOLINT(modernize-avoid-c-arrays)
const auto kPrimary = reinterpret_cast<CUcontext>(&fake_handles[0]);
const auto kOtherContext = reinterpret_cast<CUcontext>(&fake_handles[1]);

// A driver function that does `Body` and succeeds.
template <auto Body>
constexpr auto kSucceeds = [](auto... args) {
  Body(args...);
  return CUDA_SUCCESS;
};

int fake_attribute(CUdevice_attribute which) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 9;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return 0;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 66;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return 990000;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return 232448;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 1000000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 4096;
    default: return 65535;
  }
}

CUresult fake_launch(const CUlaunchConfig* config, CUfunction /*entry*/, void** arguments, void** /*extra*/) {
  fake.launched_in = fake.contexts.back();
  fake.config = *config;
  fake.attributes.clear();
  for (unsigned i = 0; i < config->numAttrs; ++i) fake.attributes[config->attrs[i].id] = config->attrs[i].value;
  std::memcpy(&fake.argument, arguments[0], sizeof fake.argument);
  return fake.launch_result;
}

Driver fake_driver() {
  fake = {};
  fake.stream_owner = kPrimary;
  Driver api;
  api.cuGetErrorName = api.cuGetErrorString = kSucceeds<[](CUresult, const char** text) { *text = "fake"; }>;
  api.cuDeviceGetCount = kSucceeds<[](int* count) { *count = 2; }>;
  api.cuDeviceGet = kSucceeds<[](CUdevice* device, int ordinal) { *device = ordinal; }>;
  api.cuDeviceGetName = kSucceeds<[](char* name, int, CUdevice) { *name = 'G'; }>;
  api.cuDeviceGetAttribute =
      kSucceeds<[](int* value, CUdevice_attribute which, int) { *value = fake_attribute(which); }>;
  api.cuDevicePrimaryCtxRetain = kSucceeds<[](CUcontext* context, int) { *context = kPrimary, ++fake.retains; }>;
  api.cuDevicePrimaryCtxRelease = kSucceeds<[](CUdevice) { --fake.retains; }>;
  api.cuCtxGetCurrent =
      kSucceeds<[](CUcontext* top) { *top = fake.contexts.empty() ? nullptr : fake.contexts.back(); }>;
  api.cuCtxGetDevice = kSucceeds<[](CUdevice* device) { *device = 1; }>;
  api.cuCtxPushCurrent = kSucceeds<[](CUcontext context) { fake.contexts.push_back(context); }>;
  api.cuCtxPopCurrent = kSucceeds<[](CUcontext*) { fake.contexts.pop_back(); }>;
  api.cuModuleLoadData =
      kSucceeds<[](CUmodule* module, const void*) { *module = reinterpret_cast<CUmodule>(&fake), ++fake.modules; }>;
  api.cuModuleUnload = kSucceeds<[](CUmodule) { --fake.modules; }>;
  api.cuModuleGetFunction = kSucceeds<[](CUfunction* entry, auto...) { *entry = reinterpret_cast<CUfunction>(&fake); }>;
  api.cuFuncLoad = kSucceeds<[](CUfunction) {}>;
  api.cuFuncGetParamInfo = kSucceeds<[](CUfunction, size_t, size_t*, size_t* bytes) { *bytes = fake.parameter_bytes; }>;
  api.cuFuncGetAttribute = kSucceeds<[](int* static_bytes, auto...) { *static_bytes = 448; }>;
  api.cuFuncSetAttribute = kSucceeds<[](CUfunction, CUfunction_attribute, int to) { fake.dynamic_shared_bytes = to; }>;
  api.stream_contexts = kSucceeds<[](CUstream, CUcontext* owner, CUgreenCtx*) { *owner = fake.stream_owner; }>;
  api.cuLaunchKernelEx = fake_launch;
  api.cuCtxGetId = kSucceeds<[](CUcontext, unsigned long long* id) { *id = fake.context_id; }>;
  api.capture_info = kSucceeds<[](CUstream, CUstreamCaptureStatus* status, cuuint64_t* id, auto...) {
    *status = fake.capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    *id = fake.capture.value_or(0);
  }>;
  api.cuUserObjectCreate = kSucceeds<[](CUuserObject*, void* data, CUhostFn destroy, auto...) {
    fake.graph_objects.emplace_back([=] { destroy(data); });
  }>;
  api.cuGraphRetainUserObject = kSucceeds<[](auto...) {}>;
  return api;
}

// Of a kernel that does, or does not, wait for its predecessor.
ApprovedPlan loaded_launch(Device& device, bool waits, Extent cluster = {}) {
  for (const Kernel& kernel : device.catalog().kernels()) {
    if (kernel.supports_pdl != waits) continue;
    Plan plan;
    plan.add({&kernel, {6, 4, 2}, {32}, cluster, 1000});
    return approve_and_load(device, plan, "the test");
  }
  fail(ErrorKind::kInternal, "the registry has no such kernel");
}

ErrorKind kind_of_failure(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.kind();
  }
  return ErrorKind::kInternal;
}

}  // namespace

TEST_CASE("a launch reaches the driver as approved, in the device's context, which is then restored", "[device]") {
  const Driver api = fake_driver();
  fake.contexts = {kOtherContext};
  {
    CudaDevice device(api, 0, {});
    const ApprovedPlan plan = loaded_launch(device, true, {2, 2});
    loaded_launch(device, true);
    CHECK(fake.modules == 1);
    CHECK(fake.dynamic_shared_bytes == 232000);

    device.launch(plan.launches()[0], int64_t{42}, {.stream = &fake_handles[2]});
    CHECK(fake.launched_in == kPrimary);
    CHECK(fake.argument == 42);
    const CUlaunchConfig& config = fake.config;
    CHECK(std::array{config.gridDimX, config.gridDimY, config.gridDimZ, config.blockDimX, config.sharedMemBytes} ==
          std::array{6U, 4U, 2U, 32U, 1000U});
    CHECK(static_cast<void*>(config.hStream) == &fake_handles[2]);
    CHECK(fake.attributes.at(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim.y == 2);
  }
  CHECK(fake.contexts == std::vector{kOtherContext});
  CHECK(fake.retains == 0);
  CHECK(fake.modules == 0);
}

TEST_CASE("only a kernel that waits may overlap, and only while the switch is on", "[device]") {
  const Driver api = fake_driver();
  CudaDevice device(api, 0, {});
  const bool waits = GENERATE(true, false);
  const bool overlap = GENERATE(true, false);
  device.launch(loaded_launch(device, waits).launches()[0], int64_t{0}, {.overlap = overlap});
  CHECK(fake.attributes.contains(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) == (waits && overlap));
  CHECK_FALSE(fake.attributes.contains(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION));
}

TEST_CASE("without an ordinal the device is the current context, or else GPU 0", "[device]") {
  const Driver api = fake_driver();
  CHECK(CudaDevice(api, std::nullopt, {}).context() == kPrimary);
  fake.contexts = {kOtherContext};
  const CudaDevice device(api, std::nullopt, {});
  CHECK(device.context() == kOtherContext);
  CHECK(device.handle() == 1);
  CHECK(fake.retains == 0);
  CHECK_THROWS_WITH(CudaDevice(api, 2, {}), contains("cuda:2") && contains("2 GPU"));
}

TEST_CASE("an unknown GPU gets the rates of its generation, scaled", "[device]") {
  const Driver api = fake_driver();
  const CudaDevice device(api, 0, {.limits = {"grid_y=7"}});
  CHECK(device.description().peak_bytes_per_us == Approx(1.024e6));
  CHECK(device.description().flops_per_us ==
        Approx(described_device("h100").flops_per_us / 4));  // half the SMs and clock
  CHECK(device.description().limits.grid_y == 7);
}

TEST_CASE("launches that cannot be right never reach the driver", "[device]") {
  const Driver api = fake_driver();
  CudaDevice device(api, 0, {.limits = {"grid_x=6"}});
  Plan wide;
  wide.add({.kernel = &device.catalog().kernels().front(), .grid = {7}});
  CHECK_THROWS_WITH(approve_and_load(device, wide, "packing"), contains("packing") && contains("grid.x is 7"));
  CHECK(fake.modules == 0);

  const ApprovedPlan plan = loaded_launch(device, true);
  CHECK_THROWS_WITH(device.launch(plan.launches()[0], int32_t{0}, {}), contains("8 bytes") && contains("passes 4"));
  fake.stream_owner = kOtherContext;
  CHECK_THROWS_WITH(device.launch(plan.launches()[0], int64_t{0}, {&fake}), contains("another CUDA context"));
  CHECK(fake.launched_in == nullptr);
  CHECK(fake.contexts.empty());
}

TEST_CASE("packing caps its grid, and below one block is refused before anything loads", "[device]") {
  const Driver api = fake_driver();
  fake.parameter_bytes = sizeof(PackJob);
  const auto pack_under = [&](const char* limit) {
    alignas(16) static std::array<uint32_t, 16> memory;
    gemmsmith_pack_args args = {};
    // The fake driver reads none of it, but half a terabyte of codes must not overlap the output.
    args.codes = args.scales = reinterpret_cast<const void*>(uintptr_t{1} << 60);
    args.status = &memory[4];
    const GemmSpec spec = {.n = 1 << 22, .k = 1 << 18, .weights = Format::kNvfp4, .layout = Layout::kPacked};
    CudaDevice device(api, 0, {.limits = {limit}});
    pack_weights(device, device.description(), spec, args, &memory[8], nullptr);
  };
  CHECK_THROWS_WITH(pack_under("threads_per_launch=16"), contains("packing") && contains("limit of 16"));
  CHECK(fake.dynamic_shared_bytes == 0);
  pack_under("threads_per_launch=1000000");
  CHECK(fake.config.gridDimX == 1000000 / fake.config.blockDimX);
}

TEST_CASE("kernels stay loaded while a graph has them, and are not unloaded from a later context", "[device]") {
  const Driver api = fake_driver();
  const auto prepare = [](std::unique_ptr<Device> device) {
    const auto runner = std::make_shared<Runner>(RunnerSettings{}, std::move(device));
    return std::make_unique<Prepared>(runner, make_problem({{"op", "quantize"}, {"k", int64_t{128}}}), 1);
  };
  auto op = prepare(std::make_unique<CudaDevice>(api, 0, DeviceRequest{}));
  for (const std::optional<cuuint64_t> capture : {std::optional<cuuint64_t>(), {7}, {7}, {8}}) {
    fake.capture = capture;
    op->queue(&fake_handles[2]);
  }
  REQUIRE(fake.graph_objects.size() == 2);
  op.reset();
  const bool is_reset = GENERATE(false, true);
  if (is_reset) ++fake.context_id;
  for (const auto& destroy_graph : fake.graph_objects) {
    CHECK(fake.modules > 0);
    destroy_graph();
    prepare(open_device({.name = "host"}));
  }
  CHECK((fake.modules > 0) == is_reset);
  CHECK(fake.retains == 0);
}

TEST_CASE("a sticky error is a lost device, and any other a system error", "[device]") {
  const Driver api = fake_driver();
  CudaDevice device(api, 0, {});
  const ApprovedPlan plan = loaded_launch(device, true);
  const auto launch = [&] { device.launch(plan.launches()[0], int64_t{0}, {}); };
  for (const int code : {214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911}) {
    fake.launch_result = static_cast<CUresult>(code);
    CHECK(kind_of_failure(launch) == ErrorKind::kDeviceLost);
  }
  CHECK_THROWS_WITH(launch(), contains("restart the process"));
  for (const int code : {1, 200, 209, 701, 720, 900, 912}) {
    fake.launch_result = static_cast<CUresult>(code);
    CHECK(kind_of_failure(launch) == ErrorKind::kSystem);
  }
}

}  // namespace gs::test
