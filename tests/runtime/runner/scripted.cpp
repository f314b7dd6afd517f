#include "tests/runtime/runner/scripted.h"

#include <algorithm>

#include "runtime/cache/cache_file.h"

namespace gs::test {
namespace {

class RecordingDevice final : public Device {
 public:
  RecordingDevice(const std::vector<std::string>& limits, std::vector<std::string>& loaded)
      : description_(with_limits(described_device("h100"), limits)), catalog_(description_, {}), loaded_(loaded) {}

  const DeviceDescription& description() const override { return description_; }
  const Catalog& catalog() const override { return catalog_; }
  void load(const Kernel& kernel) override {
    if (std::find(loaded_.begin(), loaded_.end(), kernel.name) == loaded_.end()) loaded_.push_back(kernel.name);
  }

  Memory allocate(int64_t /*bytes*/) override { forbid(); }
  int64_t free_bytes() override { forbid(); }
  void fill(void* /*to*/, uint8_t /*byte*/, int64_t /*bytes*/, Stream /*stream*/) override { forbid(); }
  void copy(void* /*to*/, const void* /*from*/, int64_t /*bytes*/, Stream /*stream*/) override { forbid(); }
  void upload(void* /*to*/, const void* /*from*/, int64_t /*bytes*/, Stream /*stream*/) override { forbid(); }
  void download(void* /*to*/, const void* /*from*/, int64_t /*bytes*/, Stream /*stream*/) override { forbid(); }
  void synchronize(Stream /*stream*/) override { forbid(); }

 private:
  [[noreturn]] static void forbid() { fail(ErrorKind::kInternal, "the runner itself must not call this"); }
  void launch_bytes(const ApprovedLaunch& /*approved*/, const void* /*args*/, size_t /*bytes*/,
                    Queue /*queue*/) override {}
  void run_parallel(int64_t /*count*/, const void* /*body*/, void (* /*call*/)(const void*, int64_t)) override {
    forbid();
  }

  DeviceDescription description_;
  Catalog catalog_;
  std::vector<std::string>& loaded_;
};

class ScriptedTactic final : public Tactic {
 public:
  ScriptedTactic(const Script& script, const Kernel& kernel)
      : Tactic(script.tier == Tier::kVendor ? Identity{script.name, Backend::kCublasLt, script.tier}
                                            : Identity{script.name, Backend::kRegistry, script.tier, {&kernel}}),
        script_(script) {}

  Verdict list_steps(const Call& call, Steps& steps) const override {
    if (call.m < script_.m_min || call.m > script_.m_max) return Verdict::refuse("M={} is not its size", call.m);
    const auto* operands = static_cast<const ScriptedOperands*>(call.operands);
    if (script_.needs_alignment && operands != nullptr && !operands->aligned) return Verdict::refuse("x is unaligned");
    steps.reserve(Size(call.m) * script_.workspace_per_row);
    if (script_.optional_workspace > 0 && steps.has_room_for(script_.optional_workspace, Limits(), true))
      steps.reserve(script_.optional_workspace);
    const auto cost = [&] { return script_.time_us; };
    if (kernels().empty()) {
      steps.call_library(cost, [&](Device& /*device*/) { record(call); });
    } else {
      steps.launch({.kernel = kernels().front(), .grid = {1, script_.grid_y}}, cost, [&] { return record(call), 0; });
    }
    return Verdict::accept();
  }

  void prepare(Device& device, int64_t m_min, int64_t m_max) override {
    if (script_.prepare_throws) throw Error(*script_.prepare_throws, "it would not load");
    Tactic::prepare(device, m_min, m_max);
  }

 private:
  void record(const Call& call) const {
    if (script_.execute_throws) throw Error(*script_.execute_throws, "it would not launch");
    const auto& operands = *static_cast<const ScriptedOperands*>(call.operands);
    operands.served_by = this;
    operands.call = call;
  }

  const Script& script_;
};

class ScriptedProblem final : public Problem {
 public:
  explicit ScriptedProblem(std::vector<Script> scripts) : scripts_(std::move(scripts)), kernels_(scripts_.size()) {
    for (size_t i = 0; i < scripts_.size(); ++i) {
      kernels_[i].name = kernels_[i].hash = scripts_[i].name;
      kernels_[i].family = scripts_[i].tier == Tier::kNative ? "native" : "generic";
    }
  }

  Fields fields() const override { return {{"op", std::string("scripted")}, {"n", int64_t{7}}}; }
  Fields key() const override { return fields(); }
  void check_m(int64_t /*m*/) const override {}
  Work work(int64_t /*m*/) const override { return {}; }
  std::unique_ptr<Fixture> fixture(Device& /*device*/, const FixtureRequest& /*request*/) const override { return {}; }

  Tactics tactics(const Target& /*target*/) const override {
    Tactics made;
    for (size_t i = 0; i < scripts_.size(); ++i)
      made.push_back(std::make_unique<ScriptedTactic>(scripts_[i], kernels_[i]));
    return made;
  }

 private:
  std::vector<Script> scripts_;
  std::vector<Kernel> kernels_;
};

}  // namespace

std::unique_ptr<Problem> scripted_problem(std::vector<Script> scripts) {
  return std::make_unique<ScriptedProblem>(std::move(scripts));
}

std::vector<Script> usual_scripts() {
  return {{.name = "generic", .tier = Tier::kGeneric, .time_us = 0.1},
          {.name = "slow", .time_us = 2, .needs_alignment = true},
          {.name = "vendor", .tier = Tier::kVendor, .time_us = 0.5, .needs_alignment = true},
          {.name = "fast", .time_us = 1, .needs_alignment = true}};
}

void WarningLog::attach(RunnerSettings& settings) {
  settings.log_context = this;
  settings.log = [](void* context, gemmsmith_log_level level, const char* message) {
    if (level != GEMMSMITH_LOG_WARNING) return;
    auto& log = *static_cast<WarningLog*>(context);
    const std::lock_guard lock(log.mutex_);
    log.lines_.emplace_back(message);
  };
}

std::vector<std::string> WarningLog::lines() const {
  const std::lock_guard lock(mutex_);
  return lines_;
}

size_t WarningLog::count(std::string_view part) const {
  size_t found = 0;
  for (const std::string& line : lines()) found += line.find(part) != std::string::npos ? 1 : 0;
  return found;
}

void ScriptedRunner::cache_entry(Bucket bucket, const std::string& tactic, std::string fingerprint) {
  if (fingerprint.empty()) fingerprint = tactic == "vendor" ? "cublaslt" : tactic;
  cached.entries.push_back({.bucket = bucket,
                            .tactic = tactic,
                            .backend = tactic == "vendor" ? "cublaslt" : "registry",
                            .fingerprint = std::move(fingerprint),
                            .time_us = 1});
}

std::unique_ptr<Prepared> ScriptedRunner::prepare(int64_t max_m, std::vector<Script> scripts) {
  std::unique_ptr<Problem> problem = scripted_problem(std::move(scripts));
  if (!cached.entries.empty() || !cached.pins.empty() || !cached.bans.empty()) {
    if (cached.key.device.empty()) cached.key = CacheKey::of(described_device("h100"), problem->key());
    cached.fields = problem->fields();
    settings.cache = folder / "tactics.json";
    edit_cache(*settings.cache, [&](Cache& cache) { cache.merge(cached); });
  }
  if (settings.log == nullptr) log.attach(settings);
  runner = std::make_shared<Runner>(settings, std::make_unique<RecordingDevice>(settings.device.limits, loaded));
  return std::make_unique<Prepared>(runner, std::move(problem), max_m);
}

std::array<uint64_t, 3> ScriptedRunner::counts() const {
  const Runner::Counters& counters = runner->counters();
  return {counters.hits, counters.misses, counters.fallbacks};
}

std::string served(const Prepared& prepared, int64_t m, bool aligned, Workspace workspace) {
  const ScriptedOperands operands = {.aligned = aligned};
  prepared.run(m, &operands, workspace, nullptr);
  return operands.served_by != nullptr ? operands.served_by->name() : "";
}

}  // namespace gs::test
