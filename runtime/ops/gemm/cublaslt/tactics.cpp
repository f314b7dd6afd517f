#include "runtime/ops/gemm/cublaslt/tactics.h"

#include <algorithm>
#include <map>

#include "runtime/base/error.h"
#include "runtime/ops/gemm/cublaslt/algorithm.h"
#include "runtime/ops/gemm/cublaslt/matmul.h"
#include "runtime/ops/gemm/cublaslt/support.h"
#include "runtime/tactic/m_range.h"

namespace gs::cublaslt {
namespace {

constexpr int64_t kLibraryWorkspaceBytes = int64_t{32} << 20;  // what NVIDIA recommends for Hopper
constexpr int kMostSuggestions = 12;
constexpr std::string_view kHeuristicName = "cublaslt_heuristic";

// The workspace holds a padded copy of the weights' block scales, if they have any, and then the library's own.
int64_t padded_scale_bytes(const GemmSpec& spec) {
  if (spec.weights != Format::kFp8Block) return 0;
  return round_up(Size(ceil_div(spec.n, 128)) * padded_scale_stride(spec) * 4, Plan::kWorkspaceAlignment).value();
}

void pad_weight_scales(const GemmSpec& spec, Matrix& weights, void* padded, Stream stream, const Driver& api) {
  const int64_t stride = padded_scale_stride(spec);
  if (weights.scale_stride == stride && reinterpret_cast<uintptr_t>(weights.scales) % 16 == 0 &&
      stride == ceil_div(spec.k, 128)) {
    return;
  }
  CUDA_MEMCPY2D copy = {};
  copy.srcMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.srcDevice = reinterpret_cast<CUdeviceptr>(weights.scales);
  copy.srcPitch = static_cast<size_t>(weights.scale_stride) * sizeof(float);
  copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.dstDevice = reinterpret_cast<CUdeviceptr>(padded);
  copy.dstPitch = static_cast<size_t>(stride) * sizeof(float);
  copy.WidthInBytes = static_cast<size_t>(ceil_div(spec.k, 128)) * sizeof(float);
  copy.Height = static_cast<size_t>(ceil_div(spec.n, 128));
  api.check(api.cuMemcpy2DAsync(&copy, static_cast<CUstream>(stream)), "padding block scales");
  weights.scales = padded;
}

// The M nearest to the end of a range that the library takes, or 0.
int64_t representative_m(const GemmSpec& spec, MRange range) {
  for (int64_t m = range.m_max; m >= range.m_min && m > range.m_max - 4; --m) {
    if (check_m(spec, m)) return m;
  }
  return 0;
}

struct WorkspaceUse {
  Size scales;  // offsets
  Size library;
  int64_t library_bytes = 0;
};

class LibraryTactic : public Tactic {
 public:
  LibraryTactic(std::string name, const GemmSpec& spec, const DeviceDescription& device)
      : Tactic({.name = std::move(name),
                .backend = Backend::kCublasLt,
                .tier = Tier::kVendor,
                .is_unproven = is_block_scaled_fp4(spec)}),
        spec_(spec),
        device_(device) {}

  std::string fingerprint() const override {
    try {
      return fmt::format("cublaslt-{}", library().cublasLtGetVersion());
    } catch (const Error&) {
      return "cublaslt-absent";
    }
  }

  Verdict list_steps(const Call& call, Steps& steps) const override {
    if (const Verdict verdict = check_spec(spec_, device_); !verdict) return verdict;
    if (const Verdict verdict = check_m(spec_, call.m); !verdict) return verdict;
    if (call.operands != nullptr) {
      const Verdict verdict = check_operands(spec_, *call.operands_as<GemmOperands>());
      if (!verdict) return verdict;
    }
    WorkspaceUse use;
    use.scales = steps.reserve(padded_scale_bytes(spec_));
    if (takes_workspace(call, steps)) use.library_bytes = kLibraryWorkspaceBytes;
    use.library = steps.reserve(use.library_bytes);
    steps.call_library([&] { return time_us(call.m); },
                       [&](Device& device) { multiply(call, use, dynamic_cast<CudaDevice&>(device)); });
    return Verdict::accept();
  }

  void prepare(Device& device, int64_t m_min, int64_t m_max) override {
    if (const Verdict verdict = check_spec(spec_, device_); !verdict)
      throw Error(ErrorKind::kUnsupported, verdict.reason());
    auto& cuda = dynamic_cast<CudaDevice&>(device);
    const ContextScope scope = cuda.bind();
    session_ = &Session::of(cuda);
    choose({m_min, m_max});
  }

 protected:
  const GemmSpec& spec() const { return spec_; }
  const Session& session() const { return *session_; }
  const Limits& limits() const { return device_.limits; }

 private:
  double time_us(int64_t m) const {
    constexpr double kLaunchUs = 3;
    const double weights =
        static_cast<double>(spec_.batch) * static_cast<double>(spec_.n) * static_cast<double>(spec_.k);
    const Work work = {.bytes = weights * bits_of(spec_.weights) / 8,
                       .flops = 2 * weights * static_cast<double>(m),
                       .rate_factor = rate_factor(spec_.product())};
    return kLaunchUs + floor_us(work, device_);
  }

  void multiply(const Call& call, const WorkspaceUse& use, CudaDevice& cuda) const {
    const ContextScope scope = cuda.bind();
    const Stream stream = call.queue.stream;
    cuda.check_stream(stream);
    const cublasLtMatmulAlgo_t& chosen = algorithm(call.m, use.library_bytes > 0);
    GemmOperands operands = *call.operands_as<GemmOperands>();
    if (padded_scale_bytes(spec_) > 0) {
      pad_weight_scales(spec_, operands.weights, workspace_at<void>(call.workspace, use.scales), stream, cuda.api());
    }
    void* workspace = use.library_bytes > 0 ? workspace_at<void>(call.workspace, use.library) : nullptr;
    try {
      Matmul(*session_, spec_, operands).run(chosen, workspace, use.library_bytes, stream);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kSystem) cuda.throw_if_lost();
      throw;
    }
  }

  virtual bool takes_workspace(const Call& call, Steps& steps) const = 0;
  virtual void choose(MRange range) = 0;
  virtual const cublasLtMatmulAlgo_t& algorithm(int64_t m, bool has_workspace) const = 0;

  GemmSpec spec_;
  const DeviceDescription& device_;
  const Session* session_ = nullptr;
};

// The library's own first choice. It is asked at fixed points, so an M gets the same algorithm in tuning and serving.
class HeuristicTactic final : public LibraryTactic {
 public:
  HeuristicTactic(const GemmSpec& spec, const DeviceDescription& device)
      : LibraryTactic(std::string(kHeuristicName), spec, device) {}

 private:
  struct Choices {
    cublasLtMatmulAlgo_t with_workspace;
    std::optional<cublasLtMatmulAlgo_t> without;
    bool needs_workspace;
  };

  // A call lacks nothing if the first choice is known to need no workspace.
  bool takes_workspace(const Call& call, Steps& steps) const override {
    const auto found = by_m_max_.find(untuned_range(call.m).m_max);
    const bool is_needed = found == by_m_max_.end() || found->second.needs_workspace;
    return steps.has_room_for(kLibraryWorkspaceBytes, limits(), is_needed);
  }

  void choose(MRange range) override {
    for (MRange part = untuned_range(range.m_min);; part = untuned_range(part.m_max + 1)) {
      const int64_t m = representative_m(spec(), part);
      if (m != 0 && !by_m_max_.contains(part.m_max)) by_m_max_.emplace(part.m_max, ask(m));
      if (part.m_max >= range.m_max) return;
    }
  }

  Choices ask(int64_t m) const {
    const GemmOperands operands = Matmul::placeholders(session(), spec(), m);
    Matmul matmul(session(), spec(), operands);
    const auto best = matmul.suggest(1, kLibraryWorkspaceBytes);
    if (best.empty()) fail(ErrorKind::kUnsupported, "cuBLASLt has no algorithm for it");
    const bool needs_workspace = best.front().workspaceSize > 0;
    const auto frugal = needs_workspace ? matmul.suggest(1, 0) : best;
    return {best.front().algo, frugal.empty() ? std::nullopt : std::optional(frugal.front().algo), needs_workspace};
  }

  const cublasLtMatmulAlgo_t& algorithm(int64_t m, bool has_workspace) const override {
    const auto found = by_m_max_.find(untuned_range(m).m_max);
    if (found == by_m_max_.end()) fail(ErrorKind::kUnsupported, "cuBLASLt has no algorithm prepared for M={}", m);
    if (has_workspace) return found->second.with_workspace;
    if (!found->second.without) fail(ErrorKind::kUnsupported, "cuBLASLt has no algorithm without workspace");
    return *found->second.without;
  }

  std::map<int64_t, Choices> by_m_max_;
};

class NamedTactic final : public LibraryTactic {
 public:
  NamedTactic(const AlgorithmName& name, const GemmSpec& spec, const DeviceDescription& device)
      : LibraryTactic(name.text(), spec, device), name_(name) {}

 private:
  bool takes_workspace(const Call& /*call*/, Steps& /*steps*/) const override { return name_.uses_workspace; }

  void choose(MRange range) override {
    algorithm_ = name_.restore(session(), data_type(spec().weights), data_type(spec().output));
    const int64_t m = representative_m(spec(), range);
    if (m == 0) return;
    const GemmOperands operands = Matmul::placeholders(session(), spec(), m);
    Matmul(session(), spec(), operands).require(algorithm_, name_.uses_workspace ? kLibraryWorkspaceBytes : 0);
  }

  const cublasLtMatmulAlgo_t& algorithm(int64_t /*m*/, bool /*has_workspace*/) const override { return algorithm_; }

  AlgorithmName name_;
  cublasLtMatmulAlgo_t algorithm_ = {};
};

std::vector<AlgorithmName> suggested_algorithms(const GemmSpec& spec, CudaDevice& device, int64_t m) {
  const ContextScope scope = device.bind();
  const Session& session = Session::of(device);
  const GemmOperands operands = Matmul::placeholders(session, spec, m);
  std::vector<AlgorithmName> names;
  for (const auto& found : Matmul(session, spec, operands).suggest(kMostSuggestions, kLibraryWorkspaceBytes)) {
    const AlgorithmName name = AlgorithmName::of(session.api, found);
    if (name.reduces_in_fp32() && std::find(names.begin(), names.end(), name) == names.end()) names.push_back(name);
  }
  return names;
}

}  // namespace
}  // namespace gs::cublaslt

namespace gs {

Tactics cublaslt_tactics(const GemmSpec& spec, const Target& target) {
  Tactics tactics;
  // What we cannot run is not listed, so only a cache entry that verified it can name it.
  const bool is_unproven = cublaslt::is_block_scaled_fp4(spec) && cublaslt::check_spec(spec, target.device);
  if (!target.device.is_host() && !is_unproven) {
    tactics.push_back(std::make_unique<cublaslt::HeuristicTactic>(spec, target.device));
  }
  return tactics;
}

Tactics discover_cublaslt_tactics(const GemmSpec& spec, Device& device, int64_t m) {
  Tactics tactics;
  CudaDevice* cuda = as_cuda(device);
  if (cuda == nullptr || !cublaslt::check_spec(spec, device.description()) || !cublaslt::check_m(spec, m))
    return tactics;
  try {
    for (const cublaslt::AlgorithmName& name : cublaslt::suggested_algorithms(spec, *cuda, m)) {
      tactics.push_back(std::make_unique<cublaslt::NamedTactic>(name, spec, device.description()));
    }
  } catch (const Error& error) {
    // Preparing the heuristic tactic gives the reason.
    if (error.kind() != ErrorKind::kUnsupported) throw;
  }
  return tactics;
}

std::unique_ptr<Tactic> cublaslt_tactic_named(const GemmSpec& spec, const Target& target, std::string_view name) {
  if (target.device.is_host()) return nullptr;
  if (name == cublaslt::kHeuristicName) return std::make_unique<cublaslt::HeuristicTactic>(spec, target.device);
  const auto parsed = cublaslt::AlgorithmName::parse(name);
  if (!parsed || !parsed->reduces_in_fp32()) return nullptr;
  return std::make_unique<cublaslt::NamedTactic>(*parsed, spec, target.device);
}

}  // namespace gs
