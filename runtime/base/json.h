#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/fields.h"
#include "runtime/base/files.h"

namespace gs {

// Keeps members in order; finding one takes linear time. Use no other kind, since each is compiled separately.
using Json = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 64;

// A top-level member's list that is too long to hold: each item goes to `take` as it is read, and null stays behind.
struct StreamedList {
  std::string_view member;
  std::function<void(Json& item)> take;
};

// Takes a byte-order mark and comments. Throws bad input with `source` (the file's name) and the line. Of two members
// with one key the later stays, and `repeated_keys` gets its place: `configs[2]: "tileN"`.
Json parse_json(std::string_view text, std::string_view source, std::vector<std::string>* repeated_keys = nullptr,
                const StreamedList* streamed = nullptr);

Json read_json_file(const std::filesystem::path& path, int64_t max_bytes = 64 * kMebibyte);

// One line for a negative indent. Bytes that are not UTF-8 are replaced, where Json::dump would throw.
std::string json_text(const Json& json, int indent = -1);

// For files that people read and diff. Each object in a list starts a line, down to `levels` of nesting; the rest is
// run together. Ends in a line break.
std::string json_rows_text(const Json& json, int levels = 2);

// For a message: a scalar as it is written, "a list" or "an object".
std::string describe_json(const Json& json);

// Throws bad input, with `name`, for null, a list or an object. A whole number written as 4096.0 or 4e3 is an integer.
Value value_from_json(const Json& json, std::string_view name);

// Throws bad input for anything but an object of scalars.
Fields fields_from_json(const Json& json);

Json json_from_value(const Value& value);
Json json_from_fields(const Fields& fields);

}  // namespace gs
