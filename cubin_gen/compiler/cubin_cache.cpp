// A file of the cache holds: the hash of the rest, 'W' or '-' for the dependency wait, the log, a zero byte, the cubin.
#include "cubin_gen/compiler/cubin_cache.h"

#include <optional>

#include "runtime/base/file_lock.h"
#include "runtime/base/files.h"
#include "runtime/base/hash.h"
#include "runtime/base/text.h"

namespace gs {
namespace {

std::optional<CompilerOutput> read_cached_cubin(const std::filesystem::path& path) {
  constexpr size_t kHashBytes = 32;
  if (!std::filesystem::exists(path)) return std::nullopt;
  const std::string file = read_file(path, 256 * kMebibyte);
  const size_t log_end = file.find('\0', kHashBytes + 1);
  if (log_end == std::string::npos || !file.starts_with(content_hash(std::string_view(file).substr(kHashBytes))))
    return std::nullopt;
  return CompilerOutput{.cubin = file.substr(log_end + 1),
                        .log = file.substr(kHashBytes + 1, log_end - kHashBytes - 1),
                        .has_dependency_wait = file[kHashBytes] == 'W'};
}

void write_cached_cubin(const std::filesystem::path& path, const CompilerOutput& output) {
  const std::string body = (output.has_dependency_wait ? 'W' : '-') + output.log + '\0' + output.cubin;
  write_file_atomically(path, content_hash(body) + body);
}

}  // namespace

CachedOutput compile_through_cache(const std::filesystem::path& folder, const SourceSet& sources,
                                   const std::vector<std::string>& options) {
  const std::string key = content_hash(compiler_version() + '\n' + sources.hash + '\n' + join(options, "\n"));
  const std::filesystem::path path = folder / (key + ".v1");
  if (auto cached = read_cached_cubin(path)) return {std::move(*cached)};

  const FileLock lock(folder / (key + ".lock"));
  if (auto cached = read_cached_cubin(path)) return {std::move(*cached)};
  CompilerOutput output = run_compiler(sources, options);
  if (!output.cubin.empty()) write_cached_cubin(path, output);
  return {std::move(output), /*was_compiled=*/true};
}

}  // namespace gs
