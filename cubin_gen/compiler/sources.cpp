#include "cubin_gen/compiler/sources.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <optional>
#include <sstream>

#include "runtime/base/error.h"
#include "runtime/base/files.h"
#include "runtime/base/hash.h"
#include "runtime/base/text.h"

namespace gs {
namespace {

std::optional<std::string> find_source(std::string_view name, const std::vector<std::filesystem::path>& folders) {
  for (const std::filesystem::path& folder : folders) {
    if (std::filesystem::exists(folder / name)) return read_file(folder / name, 16 * kMebibyte);
  }
  return std::nullopt;
}

std::vector<std::string> quoted_includes(const std::string& text) {
  std::vector<std::string> names;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::array<char, 256> name{};
    if (std::sscanf(line.c_str(), " # include \"%255[^\"]", name.data()) == 1) names.emplace_back(name.data());
  }
  return names;
}

}  // namespace

SourceSet read_sources(std::string_view name, const std::vector<std::filesystem::path>& folders) {
  std::optional<std::string> text = find_source(name, folders);
  if (!text) {
    bad_input("the kernel source {} is not in {}; name its folder with --source-dir", name,
              join(folders, " or ", [](const std::filesystem::path& folder) { return folder.string(); }));
  }
  std::vector<SourceFile> files = {{std::string(name), std::move(*text)}};
  std::string identity;
  for (size_t next = 0; next < files.size(); ++next) {
    identity += files[next].name + content_hash(files[next].text);
    for (const std::string& included : quoted_includes(files[next].text)) {
      if (std::any_of(files.begin(), files.end(), [&](const SourceFile& file) { return file.name == included; }))
        continue;
      // A missing one may be under a false #if. If it is not, the compiler says so.
      if (auto header = find_source(included, folders)) files.push_back({included, std::move(*header)});
    }
  }
  return {std::move(files), content_hash(identity)};
}

}  // namespace gs
