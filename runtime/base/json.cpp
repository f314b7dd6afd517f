#include "runtime/base/json.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <numeric>

#include "runtime/base/error.h"

namespace gs {
namespace {

// Builds the document from the parser's events. The library's own builder has no depth limit, hides repeated keys and
// takes quadratic time over an ordered object.
class JsonBuilder {
 public:
  JsonBuilder(std::string_view source, std::vector<std::string>* repeated_keys, const StreamedList* streamed)
      : source_(source), repeated_keys_(repeated_keys), streamed_(streamed), open_(kMaxJsonDepth + 1) {}

  Json take() { return std::move(open_.front().values.front()); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  // Strings are copied, so that the parser keeps its buffer.
  bool string(const std::string& value) { return add(value); }
  static bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*size*/) { return descend(); }
  bool start_array(size_t /*size*/) { return descend(); }

  bool key(const std::string& name) {
    open_[depth_].keys.push_back(name);
    return true;
  }

  bool end_array() { return add(std::move(open_[depth_--].values)); }

  bool end_object() {
    Container& closed = open_[depth_--];
    find_replaced(closed.keys);
    Json::object_t object;
    object.reserve(closed.keys.size());
    for (size_t i = 0; i < closed.keys.size(); ++i) {
      if (!replaced_[i]) {
        object.emplace_back(std::move(closed.keys[i]), std::move(closed.values[i]));
      } else if (repeated_keys_ != nullptr && repeated_keys_->size() < kMaxRepeatsReported) {
        repeated_keys_->push_back(fmt::format("{}\"{}\"", place(), closed.keys[i]));
      }
    }
    return add(std::move(object));
  }

  bool parse_error(size_t /*offset*/, const std::string& /*token*/, const Json::exception& error) const {
    constexpr size_t kMaxLength = 300;  // the message quotes a token of any length
    const std::string_view message = error.what();
    bad_input("{} is not valid JSON: {}", source_, message.substr(message.find("] ") + 2, kMaxLength));
  }

 private:
  static constexpr size_t kMaxRepeatsReported = 100;

  struct Container {
    std::vector<std::string> keys;  // none in a list
    Json::array_t values;
  };

  bool is_in_streamed_list() const {
    return streamed_ != nullptr && depth_ == 2 && open_[2].keys.empty() && !open_[1].keys.empty() &&
           open_[1].keys.back() == streamed_->member;
  }

  bool add(Json value) {
    if (is_in_streamed_list()) {
      streamed_->take(value);
      value = nullptr;
    }
    open_[depth_].values.push_back(std::move(value));
    return true;
  }

  bool descend() {
    if (++depth_ > kMaxJsonDepth) bad_input("{} nests deeper than the limit of {} levels", source_, kMaxJsonDepth);
    open_[depth_].keys.clear();
    open_[depth_].values.clear();
    return true;
  }

  // Marks the keys that occur again later. Comparing lengths first spares most comparisons of text.
  void find_replaced(const std::vector<std::string>& keys) {
    order_.resize(keys.size());
    std::iota(order_.begin(), order_.end(), 0);
    std::sort(order_.begin(), order_.end(), [&](size_t a, size_t b) {
      if (keys[a].size() != keys[b].size()) return keys[a].size() < keys[b].size();
      const int comparison = keys[a].compare(keys[b]);
      return comparison != 0 ? comparison < 0 : a < b;
    });
    replaced_.assign(keys.size(), false);
    for (size_t i = 1; i < order_.size(); ++i) replaced_[order_[i - 1]] = keys[order_[i - 1]] == keys[order_[i]];
  }

  std::string place() const {
    std::string path;
    for (int level = 1; level <= depth_; ++level) {
      const Container& parent = open_[level];
      path += parent.keys.empty() ? fmt::format("[{}]", parent.values.size())
                                  : fmt::format("{}{:.80}", level > 1 ? "." : "", parent.keys.back());
    }
    return path.empty() ? path : path + ": ";
  }

  std::string_view source_;
  std::vector<std::string>* repeated_keys_;
  const StreamedList* streamed_;
  std::vector<Container> open_;  // by depth, and reused; the first holds the document
  int depth_ = 0;
  std::vector<size_t> order_;
  std::vector<bool> replaced_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view source, std::vector<std::string>* repeated_keys,
                const StreamedList* streamed) {
  if (text.find_first_not_of(" \t\r\n") == std::string_view::npos) bad_input("{} is empty, but must hold JSON", source);
  // The parser would take a zero byte for the end of the text.
  if (const size_t zero = text.find('\0'); zero != std::string_view::npos)
    bad_input("{} is not UTF-8 text: byte {} is zero. If it is UTF-16, save it as UTF-8", source, zero);
  JsonBuilder builder(source, repeated_keys, streamed);
  Json::sax_parse(text.data(), text.data() + text.size(), &builder, Json::input_format_t::json, /*strict=*/true,
                  /*ignore_comments=*/true);
  return builder.take();
}

Json read_json_file(const std::filesystem::path& path, int64_t max_bytes) {
  return parse_json(read_file(path, max_bytes), path.string());
}

std::string json_text(const Json& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

// Joins the lines of the library's indented text, where a line's indentation is its level.
std::string json_rows_text(const Json& json, int levels) {
  const std::string indented = json_text(json, 1) + '\n';
  std::string text;
  for (size_t start = 0, end = 0; (end = indented.find('\n', start)) != std::string::npos; start = end + 1) {
    const auto level = static_cast<int>(indented.find_first_not_of(' ', start) - start);
    const std::string_view line = std::string_view(indented).substr(start + level, end - start - level);
    const bool starts_row = line == "{" && level > 0 && level <= levels;
    const bool ends_rows = line.starts_with(']') && text.ends_with('}') && level < levels;
    if (starts_row || ends_rows) {
      text.append("\n").append(level, ' ');
    } else if (text.ends_with(',')) {
      text += ' ';
    }
    text += line;
  }
  return text + '\n';
}

std::string describe_json(const Json& json) {
  if (json.is_structured()) return json.is_array() ? "a list" : "an object";
  return fmt::format("{:.80}", json_text(json));
}

Value value_from_json(const Json& json, std::string_view name) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_string()) return json.get<std::string>();
  if (!json.is_number())
    bad_input("\"{}\" is {}, but must be a number, a string, true or false", name, describe_json(json));
  const bool too_large = json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max();
  if (json.is_number_integer() && !too_large) return json.get<int64_t>();
  const auto number = json.get<double>();
  constexpr double kExactIntegers = 0x1p53;
  if (std::abs(number) < kExactIntegers && number == std::trunc(number)) return static_cast<int64_t>(number);
  return number;
}

Fields fields_from_json(const Json& json) {
  constexpr size_t kMaxFields = 1000;
  if (!json.is_object()) bad_input("found {} where an object must be", describe_json(json));
  if (json.size() > kMaxFields) bad_input("an object has {} members; the limit is {}", json.size(), kMaxFields);
  Fields fields;
  for (const auto& [name, value] : json.get_ref<const Json::object_t&>())
    fields.set(name, value_from_json(value, name));
  return fields;
}

Json json_from_value(const Value& value) {
  return std::visit([](const auto& held) { return Json(held); }, value);
}

Json json_from_fields(const Fields& fields) {
  Json::object_t object;
  object.reserve(std::distance(fields.begin(), fields.end()));
  for (const auto& [name, value] : fields) object.emplace_back(name, json_from_value(value));
  return object;
}

}  // namespace gs
