// A file of the cache holds: the hash of the rest, 'W' or '-' for the dependency wait, the log, a zero byte, the cubin.
// PTX that is to be kept lies in a second file, after its hash.
#include "cubin_gen/compiler/cubin_cache.h"

#include <algorithm>
#include <optional>

#include "runtime/base/file_lock.h"
#include "runtime/base/files.h"
#include "runtime/base/hash.h"
#include "runtime/base/text.h"

namespace gs {
namespace {

constexpr size_t kHashBytes = 32;

// Empty if the file is missing or damaged.
std::string read_hashed(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) return {};
  const std::string file = read_file(path, 256 * kMebibyte);
  const std::string body = file.substr(std::min(kHashBytes, file.size()));
  return file.starts_with(content_hash(body)) ? body : "";
}

void write_hashed(const std::filesystem::path& path, const std::string& body) {
  write_file_atomically(path, content_hash(body) + body);
}

std::optional<CompilerOutput> read_cached_cubin(const std::filesystem::path& path, bool with_ptx) {
  const std::string body = read_hashed(path);
  const size_t log_end = body.find('\0');
  std::string ptx = with_ptx ? read_hashed(path.string() + ".ptx") : "";
  if (log_end == std::string::npos || (with_ptx && ptx.empty())) return std::nullopt;
  return CompilerOutput{.cubin = body.substr(log_end + 1),
                        .log = body.substr(1, log_end - 1),
                        .ptx = std::move(ptx),
                        .has_dependency_wait = body[0] == 'W'};
}

void write_cached_cubin(const std::filesystem::path& path, const CompilerOutput& output) {
  if (!output.ptx.empty()) write_hashed(path.string() + ".ptx", output.ptx);
  write_hashed(path, (output.has_dependency_wait ? 'W' : '-') + output.log + '\0' + output.cubin);
}

}  // namespace

CachedOutput compile_through_cache(const std::filesystem::path& folder, const SourceSet& sources,
                                   const std::vector<std::string>& options, bool with_ptx) {
  const std::string key = content_hash(compiler_version() + '\n' + sources.hash + '\n' + join(options, "\n"));
  const std::filesystem::path path = folder / (key + ".v1");
  if (auto cached = read_cached_cubin(path, with_ptx)) return {std::move(*cached)};

  const FileLock lock(folder / (key + ".lock"));
  if (auto cached = read_cached_cubin(path, with_ptx)) return {std::move(*cached)};
  CompilerOutput output = run_compiler(sources, options);
  if (!with_ptx) output.ptx.clear();
  if (!output.cubin.empty()) write_cached_cubin(path, output);
  return {std::move(output), /*was_compiled=*/true};
}

}  // namespace gs
