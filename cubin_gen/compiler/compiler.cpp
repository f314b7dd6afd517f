#include "cubin_gen/compiler/compiler.h"

#include <nvrtc.h>

#include <memory>

#include "runtime/base/error.h"
#include "runtime/registry/knobs.h"

namespace gs {
namespace {

struct NvrtcProgramDeleter {
  void operator()(nvrtcProgram program) const { nvrtcDestroyProgram(&program); }
};

void check_nvrtc(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) fail(ErrorKind::kSystem, "NVRTC failed: {}", nvrtcGetErrorString(result));
}

std::string nvrtc_output(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, size_t*),
                         nvrtcResult (*get)(nvrtcProgram, char*)) {
  size_t size = 0;
  check_nvrtc(get_size(program, &size));
  std::string output(size, '\0');
  if (size > 0) check_nvrtc(get(program, output.data()));
  return output;
}

std::pair<int, int> nvrtc_release() {
  std::pair<int, int> release;
  check_nvrtc(nvrtcVersion(&release.first, &release.second));
  return release;
}

CompilerOutput compile_with_nvrtc(const std::vector<SourceFile>& files, const std::vector<std::string>& options) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const SourceFile& file : files) {
    names.push_back(file.name.c_str());
    texts.push_back(file.text.c_str());
  }
  std::vector<const char*> arguments;
  arguments.reserve(options.size());
  for (const std::string& option : options) arguments.push_back(option.c_str());

  nvrtcProgram program = nullptr;
  check_nvrtc(nvrtcCreateProgram(&program, texts.front(), names.front(), static_cast<int>(files.size()) - 1,
                                 texts.data() + 1, names.data() + 1));
  const std::unique_ptr<std::remove_pointer_t<nvrtcProgram>, NvrtcProgramDeleter> owner(program);
  const nvrtcResult status = nvrtcCompileProgram(program, static_cast<int>(arguments.size()), arguments.data());

  CompilerOutput result;
  result.log = nvrtc_output(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog);
  std::erase(result.log, '\0');
  if (status == NVRTC_SUCCESS) {
    result.cubin = nvrtc_output(program, nvrtcGetCUBINSize, nvrtcGetCUBIN);
    result.ptx = nvrtc_output(program, nvrtcGetPTXSize, nvrtcGetPTX);
  } else if (result.log.empty()) {
    result.log = nvrtcGetErrorString(status);
  }
  return result;
}

}  // namespace

// nvrtcVersion omits the patch level, which the head of any PTX has.
const std::string& compiler_version() {
  static const std::string version = [] {
    const CompilerOutput result = compile_with_nvrtc({{"version.cu", ""}}, {"--gpu-architecture=compute_80"});
    const size_t mark = result.ptx.find(", V");
    if (mark == std::string::npos) fail(ErrorKind::kSystem, "NVRTC does not work: {}", result.log);
    return "NVRTC " + result.ptx.substr(mark + 3, result.ptx.find('\n', mark) - mark - 3);
  }();
  return version;
}

std::vector<std::string> compiler_options(const Kernel& kernel) {
  std::vector<std::string> options = {"--gpu-architecture=" + kernel.arch,
                                      "--std=c++20",
                                      "--device-as-default-execution-space",
                                      "--no-source-include",
                                      "--ptxas-options=-v",
                                      "-DGS_ENTRY=" + kernel.name};
  for (const auto& [key, value] : kernel.knobs) options.push_back("-D" + macro_definition(key, value));
  // Tactic caches record a cubin's hash, so the same input must give the same bytes.
  if (nvrtc_release() >= std::pair(12, 9)) options.insert(options.end(), {"--no-cache", "--frandom-seed=1"});
  return options;
}

CompilerOutput run_compiler(const SourceSet& sources, const std::vector<std::string>& options) {
  CompilerOutput output = compile_with_nvrtc(sources.files, options);
  output.has_dependency_wait = output.ptx.find("griddepcontrol.wait") != std::string::npos;
  return output;
}

}  // namespace gs
