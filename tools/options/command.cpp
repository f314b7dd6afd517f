#include "tools/options/command.h"

#include "runtime/base/error.h"
#include "runtime/base/fields.h"

namespace gs {

Options operator+(Options first, const Options& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::optional<std::string> Arguments::text(std::string_view name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? std::nullopt : std::optional(found->second.back());
}

std::vector<std::string> Arguments::all(std::string_view name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? std::vector<std::string>() : found->second;
}

std::optional<int64_t> Arguments::integer(std::string_view name, int64_t min, int64_t max) const {
  const auto given = text(name);
  if (!given) return std::nullopt;
  const Value value = value_from_text(*given);
  const auto* whole = std::get_if<int64_t>(&value);
  if (whole == nullptr || *whole < min || *whole > max) {
    bad_input("--{} is \"{}\", but must be a whole number from {} to {}", name, *given, min, max);
  }
  return *whole;
}

std::optional<double> Arguments::seconds(std::string_view name) const {
  constexpr double kLongestSeconds = 1e7;
  const auto given = text(name);
  if (!given) return std::nullopt;
  std::string_view number = *given;
  const double unit = number.ends_with('h') ? 3600 : number.ends_with('m') ? 60 : 1;
  if (unit != 1 || number.ends_with('s')) number.remove_suffix(1);
  const Value value = value_from_text(number);
  double count = 0;
  if (const auto* whole = std::get_if<int64_t>(&value)) count = static_cast<double>(*whole);
  if (const auto* real = std::get_if<double>(&value)) count = *real;
  if (count <= 0 || count * unit > kLongestSeconds) {
    bad_input("--{} is \"{}\", but must be a positive time of at most {:.0f} seconds, such as 90, 1.5s, 2m or 1h", name,
              *given, kLongestSeconds);
  }
  return count * unit;
}

}  // namespace gs
