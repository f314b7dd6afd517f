#include "tools/options/device_options.h"

#include <cstdlib>

#include "runtime/base/error.h"
#include "tools/options/common_options.h"
#include "tools/report/console.h"

namespace gs {
namespace {

constexpr const char* kDeviceToDescribe = "h100";
constexpr double kGpuTimeoutS = 10;
constexpr double kHostTimeoutS = 60;

std::optional<Backend> read_backend(const Arguments& arguments) {
  const auto name = arguments.text("backend");
  return name ? std::optional(backend_named(*name)) : std::nullopt;
}

std::string gpu_of_rank(int64_t local_rank, int gpus) {
  // A launcher that hands each rank its own GPU hides the others.
  if (local_rank >= gpus && (gpus > 1 || std::getenv("CUDA_VISIBLE_DEVICES") == nullptr)) {
    print_warning(fmt::format("local rank {} shares one of {} with another rank, which disturbs their timings",
                              local_rank, counted(gpus, "GPU")));
  }
  return fmt::format("cuda:{}", local_rank % gpus);
}

std::string choose_device(const Arguments& arguments, DeviceNeed need, std::optional<int64_t> local_rank) {
  const std::optional<std::string> given = arguments.text("device");
  if (given && (*given != "cuda" || !local_rank)) return *given;
  if (!given && read_backend(arguments) == Backend::kHost) return "host";
  if (const int gpus = cuda_device_count(); gpus > 0) return gpu_of_rank(local_rank.value_or(0), gpus);
  if (need == DeviceNeed::kLive) {
    fail(ErrorKind::kSystem,
         "there is no usable CUDA device; --device cuda:0 says why, and --device host uses the CPU");
  }
  print_note(fmt::format("There is no GPU here, so this is for --device {}.", kDeviceToDescribe));
  return kDeviceToDescribe;
}

}  // namespace

Options device_options() {
  return {
      {"device", "NAME", "cuda:N or host; for explain also a described device, such as h100, or a JSON file"},
      registry_option(),
      {"backend", "NAME", "Allow only this one: registry, cublaslt or host"},
      {.name = "tactic", .value_name = "GLOB", .help = "Only tactics whose names match one of these", .repeats = true},
      {.name = "limit",
       .value_name = "NAME=VALUE",
       .help = "Lower a limit of the device, such as shared_bytes=49152",
       .repeats = true},
  };
}

Option timeout_option() {
  return {"timeout", "TIME",
          fmt::format("A tactic this overdue has hung; default {} s, on the host {} s", kGpuTimeoutS, kHostTimeoutS)};
}

Option no_cublaslt_option() { return {.name = "no-cublaslt", .help = "Do not time cuBLASLt for comparison"}; }

TacticFilter read_tactic_filter(const Arguments& arguments) {
  return {read_backend(arguments), arguments.all("tactic")};
}

DeviceRequest read_device_request(const Arguments& arguments, DeviceNeed need, std::optional<int64_t> local_rank) {
  Limits checked_before_any_device_is_missed;
  for (const std::string& limit : arguments.all("limit")) lower_limit(checked_before_any_device_is_missed, limit);
  return {.name = choose_device(arguments, need, local_rank),
          .limits = arguments.all("limit"),
          .registry = arguments.text("registry")};
}

std::unique_ptr<IsolatedProfiler> start_profiler(const Arguments& arguments, const DeviceRequest& device) {
  const double usual_s = device.name == "host" ? kHostTimeoutS : kGpuTimeoutS;
  return std::make_unique<IsolatedProfiler>(device, arguments.seconds("timeout").value_or(usual_s));
}

SelectedDevice::SelectedDevice(const DeviceRequest& request) : ResolvedDevice(request) {
  for (const std::string& warning : catalog().warnings()) print_warning(warning);
}

}  // namespace gs
