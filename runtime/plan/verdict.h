#pragma once

#include <fmt/format.h>
#include <array>
#include <cstdint>
#include <string>

namespace gs {

// Accepted, or refused with a reason. It allocates nothing until the reason is read, since `run` makes these.
class [[nodiscard]] Verdict {
 public:
  static constexpr Verdict accept() { return {}; }

  // `cause` is a string literal with a {} for each value. Summaries group refusals by it.
  template <class... Integers>
  static constexpr Verdict refuse(const char* cause, Integers... values) {
    Verdict verdict;
    verdict.cause_ = cause;
    verdict.values_ = {static_cast<int64_t>(values)...};
    return verdict;
  }

  constexpr explicit operator bool() const { return cause_ == nullptr; }
  constexpr const char* cause() const { return cause_; }
  constexpr const std::array<int64_t, 4>& values() const { return values_; }
  std::string reason() const;

 private:
  const char* cause_ = nullptr;
  std::array<int64_t, 4> values_ = {};
};

}  // namespace gs

// Its reason, without allocating.
template <>
struct fmt::formatter<gs::Verdict> : fmt::formatter<std::string_view> {
  auto format(const gs::Verdict& verdict, fmt::format_context& context) const {
    const auto& values = verdict.values();
    return fmt::format_to(context.out(), fmt::runtime(verdict ? "" : verdict.cause()), values[0], values[1], values[2],
                          values[3]);
  }
};
