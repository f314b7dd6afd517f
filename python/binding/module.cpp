// gemmsmith._core: the C interface, with dictionaries for structs and exceptions for statuses.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <optional>

#include "call.h"
#include "launcher.h"
#include "tables.h"

namespace binding {
namespace {

struct Runner {
  std::shared_ptr<gemmsmith_runner> handle;
};

// Destroying saves misses, and so may wait for a thread that needs the GIL to log.
template <auto Destroy, class Handle>
void destroy_without_gil(Handle* handle) {
  const nb::gil_scoped_release release;
  Destroy(handle);
}

void log_to_python(void* /*context*/, gemmsmith_log_level level, const char* message) {
  if (!nb::is_alive()) return;
  const nb::gil_scoped_acquire acquire;
  try {
    const nb::object logger = nb::module_::import_("logging").attr("getLogger")("gemmsmith");
    const nb::object text = nb::bytes(message).attr("decode")("utf-8", "replace");
    logger.attr(level == GEMMSMITH_LOG_WARNING ? "warning" : "info")(text);
  } catch (nb::python_error& error) {
    if (error.matches(PyExc_KeyboardInterrupt)) {
      PyErr_SetInterrupt();  // it cannot pass through the library, so it is raised again later
    } else {
      error.discard_as_unraisable("gemmsmith's log");
    }
  }
}

void create_runner(Runner* self, const nb::dict& given) {
  auto options = struct_from<gemmsmith_runner_options>(given);
  options.log = log_to_python;
  gemmsmith_runner* runner = nullptr;
  call_without_gil(gemmsmith_runner_create, &options, &runner);
  new (self) Runner{{runner, destroy_without_gil<gemmsmith_runner_destroy, gemmsmith_runner>}};
}

// What a signal's handler raised, such as KeyboardInterrupt. It waits here while the library stops and logs.
using Interruption = std::optional<nb::python_error>;

int run_signal_handlers(void* context) {
  Interruption& interruption = *static_cast<Interruption*>(context);
  const nb::gil_scoped_acquire acquire;
  if (!interruption && PyErr_CheckSignals() != 0) interruption.emplace();
  return interruption ? 1 : 0;
}

void tune(const Runner& runner, const std::vector<int64_t>& m, double budget_seconds) {
  Interruption interruption;
  gemmsmith_tune_options options = {};
  options.struct_size = sizeof options;
  options.m = m.data();
  options.m_count = m.size();
  options.budget_seconds = budget_seconds;
  options.should_stop = run_signal_handlers;
  options.stop_context = &interruption;
  const gemmsmith_status status = status_without_gil(gemmsmith_runner_tune, runner.handle.get(), &options);
  // A terminal's Ctrl-C also reaches the tuner, which may have ended first.
  run_signal_handlers(&interruption);
  if (interruption) throw nb::python_error(std::move(*interruption));
  check(status);
}

nb::tuple counters(const Runner& runner) {
  gemmsmith_counters counted = {sizeof counted, 0, 0, 0};
  check(gemmsmith_runner_counters(runner.handle.get(), &counted));
  return nb::make_tuple(counted.hits, counted.misses, counted.fallbacks);
}

const char* tables() {
  const char* text = nullptr;
  check(gemmsmith_tables(&text));
  return text;
}

std::pair<int, int> checkpoint_formats(const nb::dict& given) {
  const auto layer = struct_from<gemmsmith_checkpoint_layer>(given);
  gemmsmith_format weights{};
  gemmsmith_format activations{};
  check(gemmsmith_checkpoint_formats(&layer, &weights, &activations));
  return {weights, activations};
}

Op prepare(const Runner& runner, const char* problem, int64_t max_m) {
  gemmsmith_op* op = nullptr;
  call_without_gil(gemmsmith_prepare, runner.handle.get(), problem, max_m, &op);
  return {{op, destroy_without_gil<gemmsmith_op_destroy, gemmsmith_op>}};
}

const char* problem_of(const Op& op) {
  const char* text = nullptr;
  check(gemmsmith_op_problem(op.handle.get(), &text));
  return text;
}

template <class Args, auto Run>
void run(const Op& op, const nb::dict& given, uintptr_t workspace, size_t workspace_bytes, uintptr_t stream) {
  const auto args = struct_from<Args>(given);
  call_without_gil(Run, op.handle.get(), &args, pointer_to(workspace), workspace_bytes, pointer_to(stream));
}

template <auto Query>
size_t bytes_of(const Op& op) {
  size_t bytes = 0;
  check(Query(op.handle.get(), &bytes));
  return bytes;
}

gemmsmith_choice choice_at(const Op& op, int64_t m) {
  gemmsmith_choice found = {};
  found.struct_size = sizeof found;
  check(gemmsmith_op_choice(op.handle.get(), m, &found));
  return found;
}

std::pair<double, double> times(const Op& op, int64_t m) {
  const gemmsmith_choice found = choice_at(op, m);
  return {found.tuned_us, found.estimate_us};
}

nb::tuple choice(const Op& op, int64_t m) {
  const gemmsmith_choice found = choice_at(op, m);
  return nb::make_tuple(found.tactic, found.backend, std::array{"cache", "model", "fallback"}.at(found.source));
}

void pack(const Op& op, const nb::dict& given, uintptr_t packed, uintptr_t stream) {
  const auto args = struct_from<gemmsmith_pack_args>(given);
  call_without_gil(gemmsmith_pack, op.handle.get(), &args, pointer_to(packed), pointer_to(stream));
}

size_t experts_packed_bytes(const Op& op, int matrix) {
  size_t bytes = 0;
  check(gemmsmith_experts_packed_bytes(op.handle.get(), static_cast<gemmsmith_expert_matrix>(matrix), &bytes));
  return bytes;
}

void pack_experts(const Op& op, int matrix, const nb::dict& given, uintptr_t packed, uintptr_t stream) {
  const auto args = struct_from<gemmsmith_pack_args>(given);
  call_without_gil(gemmsmith_experts_pack, op.handle.get(), static_cast<gemmsmith_expert_matrix>(matrix), 0, 0, &args,
                   pointer_to(packed), pointer_to(stream));
}

void unpack(const Op& op, uintptr_t packed, const nb::dict& given, uintptr_t stream) {
  const auto args = struct_from<gemmsmith_unpack_args>(given);
  call_without_gil(gemmsmith_unpack, op.handle.get(), pointer_to(packed), &args, pointer_to(stream));
}

void unpack_experts(const Op& op, int matrix, uintptr_t packed, const nb::dict& given, uintptr_t stream) {
  const auto args = struct_from<gemmsmith_unpack_args>(given);
  call_without_gil(gemmsmith_experts_unpack, op.handle.get(), static_cast<gemmsmith_expert_matrix>(matrix), 0, 0,
                   pointer_to(packed), &args, pointer_to(stream));
}

// As NumPy and PyTorch name it.
std::string dtype_name(nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  const std::string bits = std::to_string(dtype.bits) + (dtype.lanes == 1 ? "" : "x" + std::to_string(dtype.lanes));
  switch (static_cast<Code>(dtype.code)) {
    case Code::Int: return "int" + bits;
    case Code::UInt: return "uint" + bits;
    case Code::Float: return "float" + bits;
    case Code::Bfloat: return "bfloat" + bits;
    case Code::Float8_E4M3FN: return "float" + bits + "_e4m3fn";
    case Code::Float8_E8M0FNU: return "float" + bits + "_e8m0fnu";
    default: return "DLPack code " + std::to_string(dtype.code);
  }
}

template <class Array>
nb::tuple view_as(const char* name, nb::handle given, const char* rule) {
  Array array;
  if (!nb::try_cast(given, array, /*convert=*/false)) refuse(PyExc_ValueError, name, given.type(), rule);
  nb::list shape;
  nb::list strides;
  for (size_t axis = 0; axis < array.ndim(); ++axis) {
    shape.append(array.shape(axis));
    strides.append(array.stride(axis));
  }
  std::string device = "DLPack device " + std::to_string(array.device_type());
  if (array.device_type() == nb::device::cpu::value) device = "host";
  if (array.device_type() == nb::device::cuda::value) device = "cuda:" + std::to_string(array.device_id());
  return nb::make_tuple(reinterpret_cast<uintptr_t>(array.data()), dtype_name(array.dtype()), nb::tuple(shape),
                        nb::tuple(strides), device);
}

nb::tuple view_dlpack(const char* name, nb::handle given, bool is_written) {
  return is_written ? view_as<nb::ndarray<>>(name, given, "a writable array that DLPack can export")
                    : view_as<nb::ndarray<nb::ro>>(name, given, "an array that DLPack can export");
}

void define_launcher(nb::module_& module) {
  module.attr("OUTPUT") = kOutput;
  module.attr("SCRATCH") = kScratch;
  module.attr("FIRST_ARGUMENT") = kFirstArgument;
  const nb::class_<Step> opaque_step(module, "Step");
  nb::class_<Plan>(module, "Plan").def(nb::init<std::vector<Step>, nb::callable, int64_t>());
  nb::class_<TensorExchange>(module, "TensorExchange").def(nb::init<nb::object, nb::object>());
  nb::class_<Launcher>(module, "Launcher")
      .def(nb::init<TensorExchange, nb::callable>())
      .def("launch", &Launcher::launch);
}

void define(nb::module_& module) {
  // PyTorch's table of custom operators keeps launchers past the interpreter's end.
  nb::set_leak_warnings(false);
  module.def("version", gemmsmith_version);
  module.def("packed_layout_version", gemmsmith_packed_layout_version);
  module.def("lossless_layout_version", gemmsmith_lossless_layout_version);
  module.def("tables", tables);
  module.def("checkpoint_formats", checkpoint_formats);
  module.def("view_dlpack", view_dlpack);
  define_launcher(module);

  nb::class_<Op>(module, "Op")
      .def("workspace_bytes", bytes_of<gemmsmith_op_workspace_bytes>)
      .def("problem", problem_of)
      .def("choice", choice)
      .def("times", times)
      .def("run_norm", run<gemmsmith_norm_args, gemmsmith_norm_run>)
      .def("run_gemm", run<gemmsmith_gemm_args, gemmsmith_gemm_run>)
      .def("run_quantize", run<gemmsmith_quantize_args, gemmsmith_quantize_run>)
      .def("run_moe", run<gemmsmith_moe_args, gemmsmith_moe_run>)
      .def("step_gemm", step<gemmsmith_gemm_args, gemmsmith_gemm_run>)
      .def("step_quantize", step<gemmsmith_quantize_args, gemmsmith_quantize_run>)
      .def("step_norm", step<gemmsmith_norm_args, gemmsmith_norm_run>)
      .def("step_moe", step<gemmsmith_moe_args, gemmsmith_moe_run>)
      .def("packed_bytes", bytes_of<gemmsmith_packed_bytes>)
      .def("pack", pack)
      .def("experts_packed_bytes", experts_packed_bytes)
      .def("pack_experts", pack_experts)
      .def("unpack", unpack)
      .def("unpack_experts", unpack_experts);

  nb::class_<Runner>(module, "Runner")
      .def("__init__", create_runner)
      .def("tune", tune)
      .def("counters", counters)
      .def("save_misses",
           [](const Runner& runner) { call_without_gil(gemmsmith_runner_save_misses, runner.handle.get()); })
      .def("prepare", prepare);
}

}  // namespace
}  // namespace binding

NB_MODULE(_core, module) { binding::define(module); }
