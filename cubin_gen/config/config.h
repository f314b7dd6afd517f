// The syntax of a kernel config: templates, axes and grouped keys. It knows nothing of what a key means.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/fields.h"
#include "runtime/base/files.h"

namespace gs {

inline constexpr int64_t kMaxConfigBytes = 4 * kMebibyte;
inline constexpr int64_t kMaxConfigEntries = 100'000;

// A scalar, a list or a grouped key: each row sets all the keys together.
struct ConfigAxis {
  std::vector<std::string> keys;  // empty where a later layer took the key over
  std::shared_ptr<const std::vector<std::vector<Value>>> rows;
};

// One element of "configs", with what it inherits.
struct ConfigBlock {
  std::string place;  // `decode.json: configs[2]`
  std::vector<ConfigAxis> axes;
};

struct Config {
  std::vector<ConfigBlock> blocks;
  int64_t entry_count = 0;
  std::vector<std::string> warnings;
};

// Throws bad input, with `source`, the block and the key, for bad syntax or too large an expansion.
Config parse_config(std::string_view text, const std::string& source);

// The product of the axes, the last varying fastest. Repeats are kept.
void for_each_combination(const ConfigBlock& block, const std::function<void(const Fields&)>& visit);

}  // namespace gs
