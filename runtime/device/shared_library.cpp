#include "runtime/device/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include <utility>

#include "runtime/base/error.h"

namespace gs {

SharedLibrary::SharedLibrary(std::string what, const std::vector<std::string>& paths) : what_(std::move(what)) {
  std::string first_cause;
  for (const std::string& path : paths) {
    handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    if (first_cause.empty()) first_cause = dlerror();  // NOLINT(concurrency-mt-unsafe): per thread in glibc
  }
  fail(ErrorKind::kSystem, "{} cannot be loaded ({})", what_, first_cause);
}

std::string SharedLibrary::path() const {
  const link_map* loaded = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) == 0 ? loaded->l_name : "";
}

void* SharedLibrary::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail(ErrorKind::kSystem, "{} is too old: it lacks {}", what_, symbol);
  return address;
}

}  // namespace gs
