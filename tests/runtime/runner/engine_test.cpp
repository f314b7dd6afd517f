// What an engine does to a runner: graphs, streams, threads and contexts.
#include <future>
#include <set>

#include "kernels/args/gemm_operands.h"
#include "runtime/device/cuda_device.h"
#include "runtime/runner/retired.h"
#include "tests/support/serving.h"
#include "tests/support/test.h"

namespace gs::test {
namespace {

std::shared_ptr<const Prepared> prepared_on(const std::shared_ptr<Runner>& runner, const Fields& fields,
                                            int64_t max_m) {
  return std::make_shared<Prepared>(runner, make_problem(fields), max_m);
}

// Each thread has its own M, stream and workspace, and has never seen the context.
void check_threads(const std::string& device, const Fields& fields, int calls) {
  INFO(fields.describe());
  const auto runner = runner_on(device);
  const auto op = prepared_on(runner, fields, 100);
  std::vector<Served> work;
  for (const int64_t m : {1, 2, 3, 5, 8, 16, 17, device == "host" ? 4 : 100}) work.emplace_back(op, m);
  std::vector<std::future<void>> threads;
  threads.reserve(work.size());
  for (const Served& served : work) {
    threads.push_back(std::async(std::launch::async, [&served, calls] {
      for (int call = 0; call < calls; ++call) served.run();
    }));
  }
  for (auto& thread : threads) thread.get();
  for (const Served& served : work) CHECK_THAT(served.mismatch(), is_nothing());
  CHECK(runner->counters().misses == work.size() * static_cast<size_t>(calls));
}

// Lets its successor start at once, and only 100 microseconds later writes what that reads.
constexpr const char* kLateProducer = R"(
.version 8.0
.target sm_90
.address_size 64
.entry late_copy(.param .u64 to, .param .u64 from, .param .u64 bytes) {
  .reg .u64 %to, %from, %bytes, %at, %address, %now, %until;
  .reg .u32 %word;
  .reg .pred %more;
  griddepcontrol.launch_dependents;
  mov.u64 %until, %globaltimer;
  add.u64 %until, %until, 100000;
WAIT:
  mov.u64 %now, %globaltimer;
  setp.lt.u64 %more, %now, %until;
  @%more bra WAIT;
  ld.param.u64 %to, [to];
  ld.param.u64 %from, [from];
  ld.param.u64 %bytes, [bytes];
  mov.u32 %word, %tid.x;
  mul.wide.u32 %at, %word, 4;
COPY:
  setp.lt.u64 %more, %at, %bytes;
  @!%more ret;
  add.u64 %address, %from, %at;
  ld.global.u32 %word, [%address];
  add.u64 %address, %to, %at;
  st.global.u32 [%address], %word;
  add.u64 %at, %at, 4096;
  bra COPY;
})";

class LateProducer {
 public:
  explicit LateProducer(CudaDevice& device) : device_(device), api_(device.api()) {
    api_.check(api_.cuModuleLoadData(&module_, kLateProducer), "compiling the producer");
    api_.check(api_.cuModuleGetFunction(&entry_, module_, "late_copy"), "loading the producer");
  }
  ~LateProducer() { api_.cuModuleUnload(module_); }
  LateProducer(const LateProducer&) = delete;
  LateProducer& operator=(const LateProducer&) = delete;

  // Takes the data away, and queues the kernel that gives it back.
  void rewrite(const void* data, int64_t bytes, Stream stream) {
    void* to = const_cast<void*>(data);
    void* from = saved_.get();
    REQUIRE(bytes <= kMostBytes);
    device_.copy(from, to, bytes, stream);
    device_.fill(to, 0xFF, bytes, stream);
    std::array<void*, 3> arguments = {&to, &from, &bytes};
    const CUlaunchConfig config = {1, 1, 1, 1024, 1, 1, 0, static_cast<CUstream>(stream), nullptr, 0};
    api_.check(api_.cuLaunchKernelEx(&config, entry_, arguments.data(), nullptr), "launching the producer");
  }

 private:
  static constexpr int64_t kMostBytes = 1 << 20;

  CudaDevice& device_;
  const Driver& api_;
  Memory saved_ = device_.allocate(kMostBytes);
  CUmodule module_ = nullptr;
  CUfunction entry_ = nullptr;
};

void check_waits_for_producer(const Served& served, Tactic& tactic, int64_t m, LateProducer& producer) {
  INFO(tactic.name() << " at M=" << m);
  Device& device = served.prepared().device();
  const auto& operands = *static_cast<const GemmOperands*>(served.operands());
  constexpr int64_t kAmpleBytes = 64 << 20;
  const Memory workspace = device.allocate(kAmpleBytes);
  const Call call = {m, &operands, workspace.get(), kAmpleBytes, {served.stream()}};
  ApprovedPlan approved;
  REQUIRE(admit(tactic, call, device.description(), approved));
  tactic.prepare(device, m, m);
  // The start of each is what a kernel that does not wait would read first.
  for (const void* input : {operands.x.data, operands.weights.data, operands.epilogue.bias}) {
    served.poison();
    producer.rewrite(input, 512, served.stream());
    tactic.execute(call, approved, device);
    CHECK_THAT(served.mismatch(), is_nothing());
  }
}

}  // namespace

TEST_CASE("eight threads make 10,000 calls each on the CPU", "[runner]") {
  check_threads("host", fields_of("n=2 k=8"), 10000);
  for (const Fields& fields : one_of_each_operation()) check_threads("host", fields, 2);
}

TEST_CASE("eight threads make 10,000 calls each on their own streams and dirty workspaces", "[runner][gpu]") {
  GS_REQUIRE_GPU();
  check_threads("cuda:0", fields_of("n=256 k=4096"), 10000);
  for (const Fields& fields : one_of_each_operation()) check_threads("cuda:0", fields, 500);
}

TEST_CASE("a first call can be captured, and replays after a larger M has used its workspace", "[runner][gpu]") {
  GS_REQUIRE_GPU();
  const auto check_replay = [](const Fields& fields, const RunnerSettings& settings) {
    INFO(fields.describe());
    const auto op = prepared_on(runner_on("cuda:0", settings), fields, 8192);
    const Served small(op, 8);
    const Served large(op, 8192);
    const auto replay = captured(op->device(), small.stream(), [&] { small.run(); });
    CHECK_FALSE(small.mismatch().empty());  // a capture runs nothing
    op->run(8192, large.operands(), small.workspace(), large.stream());
    CHECK_THAT(large.mismatch(), is_nothing());
    replay();
    CHECK_THAT(small.mismatch(), is_nothing());
  };
  check_replay(fields_of("n=384 k=512"), {.backend = Backend::kCublasLt});
  for (const Fields& fields : one_of_each_operation()) check_replay(fields, {});
}

TEST_CASE("a graph outlives its operation and runner, which end after it", "[runner][gpu]") {
  GS_REQUIRE_GPU();
  const auto other = runner_on("cuda:0");
  for (const Fields& fields : one_of_each_operation()) {
    INFO(fields.describe());
    const Served served(other, fields, 8);  // for the operands
    auto runner = runner_on("cuda:0");
    const std::weak_ptr<Runner> alive = runner;
    auto op = std::make_unique<Prepared>(std::move(runner), make_problem(fields), 8);
    auto replay = captured(other->device(), served.stream(),
                           [&] { op->run(8, served.operands(), served.workspace(), served.stream()); });
    op.reset();
    release_retired();
    CHECK_FALSE(alive.expired());
    replay();
    CHECK_THAT(served.mismatch(), is_nothing());
    replay = nullptr;
    for (int waited_ms = 0; !alive.expired() && waited_ms < 5000; ++waited_ms) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      release_retired();
    }
    CHECK(alive.expired());
  }
}

TEST_CASE("a short or missing workspace gives a right result or an error", "[runner][gpu]") {
  GS_REQUIRE_GPU();
  const auto runner = runner_on("cuda:0");
  for (const Fields& fields : one_of_each_operation()) {
    const Served served(runner, fields, 100);
    ApprovedPlan needed;
    const DeviceDescription& device = runner->device().description();
    REQUIRE(admit(served.prepared().choice(100).tactic, planning_call(100, device), device, needed));
    for (const int64_t bytes : {std::max<int64_t>(needed.workspace_bytes() - 1, 0), int64_t{0}}) {
      INFO(fields.describe() << " with " << bytes << " bytes");
      served.poison();
      try {
        served.prepared().run(100, served.operands(), {served.workspace().data, bytes}, served.stream());
        CHECK_THAT(served.mismatch(), is_nothing());
      } catch (const std::exception& error) {
        CHECK_THAT(error.what(), contains("bytes of workspace"));
      }
    }
  }
}

TEST_CASE("every dense kernel sees what a producer wrote after signalling", "[runner][gpu]") {
  GS_REQUIRE_GPU();
  const auto runner = runner_on("cuda:0", {.device = {.pool_memory = true}, .backend = Backend::kRegistry});
  CudaDevice& device = *as_cuda(runner->device());
  GS_SKIP_UNLESS(device.description().has_dependent_launch(), "this GPU has no dependent launch");
  const ContextScope scope = device.bind();
  LateProducer producer(device);
  std::set<const Kernel*> checked;
  for (const std::string weights : {"bf16", "fp8_block", "nvfp4"}) {
    for (const int64_t m : {4, 200}) {
      const Served served(runner, fields_of("n=512 k=1024 bias=channel weights=" + weights), m);
      Selector selector(served.prepared().problem(), runner->target(), {.backend = Backend::kRegistry});
      for (const PlannedTactic& candidate : selector.select(m).chain) {
        if (checked.insert(candidate.plan.launches().back().kernel).second) {
          check_waits_for_producer(served, *candidate.tactic, m, producer);
        }
      }
    }
  }
  CHECK(checked.size() > 1);
}

TEST_CASE("two contexts each serve their own runner, and refuse the other's stream", "[runner][gpu]") {
  GS_REQUIRE_GPU();
  const Driver& api = driver();
  const RunnerSettings settings = {.backend = GENERATE(Backend::kRegistry, Backend::kCublasLt)};
  const Fields fields = fields_of("n=384 k=512");
  const Served primary(runner_on("cuda:0", settings), fields, 8);

  CUcontext context = nullptr;
#if CUDA_VERSION >= 13000
  api.check(api.cuCtxCreate(&context, nullptr, 0, 0), "creating a context");
#else
  api.check(api.cuCtxCreate(&context, 0, 0), "creating a context");
#endif
  const std::shared_ptr<CUctx_st> owned(context, api.cuCtxDestroy);
  const Served second(runner_on("cuda", settings), fields, 8);
  CHECK(as_cuda(second.prepared().device())->context() == context);

  for (const Served* served : {&primary, &second}) {
    served->run();
    CHECK_THAT(served->mismatch(), is_nothing());
    CUcontext current = nullptr;
    api.cuCtxGetCurrent(&current);
    CHECK(current == context);
  }
  CHECK_THROWS_WITH(primary.prepared().run(8, primary.operands(), primary.workspace(), second.stream()),
                    contains("another CUDA context"));
}

}  // namespace gs::test
