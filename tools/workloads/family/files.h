#pragma once

#include <string_view>
#include <vector>

namespace gs {

struct FamilyFile {
  std::string_view name;
  std::string_view text;
};

// configs/families/*.json, which the build embeds.
std::vector<FamilyFile> family_files();

}  // namespace gs
