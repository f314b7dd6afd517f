#include "runtime/device/cublaslt_loader.h"

#include <cublasLt.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "runtime/base/error.h"

namespace gs {

SharedLibrary load_cublaslt() {
  const std::string file = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
  std::vector<std::string> paths;
  const char* listed = std::getenv(kCublasLtVariable);
  std::istringstream places(listed != nullptr ? listed : "");
  for (std::string place; std::getline(places, place, ':');) {
    std::error_code unknown;
    const std::string path =
        std::filesystem::is_directory(place, unknown) ? (std::filesystem::path(place) / file).string() : place;
    if (std::filesystem::is_regular_file(path, unknown)) paths.push_back(std::filesystem::absolute(path));
  }
  paths.insert(paths.end(), {file, "/usr/local/cuda/lib64/" + file});
  return {"cuBLASLt", paths};
}

std::optional<std::string> cublaslt_path() {
  try {
    return load_cublaslt().path();
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace gs
