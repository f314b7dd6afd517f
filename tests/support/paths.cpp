#include "tests/support/paths.h"

#include <cstdlib>
#include <string>

#include "runtime/base/error.h"
#include "runtime/base/files.h"

namespace gs::test {

std::filesystem::path source_dir() { return GEMMSMITH_SOURCE_DIR; }

std::filesystem::path shared_dir() { return source_dir().parent_path() / "shared"; }

std::filesystem::path bin_dir() { return std::filesystem::read_symlink("/proc/self/exe").parent_path(); }

TempDir::TempDir() {
  std::string pattern = std::filesystem::temp_directory_path() / "gemmsmith-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) fail(ErrorKind::kSystem, "cannot make {}", pattern);
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TempDir::write(std::string_view name, std::string_view contents) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  write_file_atomically(file, contents);
  return file;
}

}  // namespace gs::test
