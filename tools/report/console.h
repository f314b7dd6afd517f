// Results go to standard output; everything else goes to standard error, so that --json output stands alone.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/base/json.h"

namespace gs {

// To standard output. Like the three below, it escapes all control characters but line breaks.
void print_text(std::string_view text);

template <class... Args>
void print_formatted(fmt::format_string<Args...> format, Args&&... args) {
  print_text(fmt::format(format, std::forward<Args>(args)...));
}

void print_note(std::string_view message);
void print_warning(std::string_view message);
void print_error(std::string_view message);

// An array gets one element a line, for grep and diff.
void print_json(const Json& document);

// Names come from users' files: control characters are shown escaped, so that they cannot drive the terminal.
std::string printable(std::string_view text);

// "1 tactic", "3 tactics".
std::string counted(size_t count, std::string_view noun);

class Table {
 public:
  enum Alignment { kLeft, kRight };
  struct Column {
    std::string heading;
    Alignment alignment = kLeft;
  };

  explicit Table(std::vector<Column> columns) : columns_(std::move(columns)) {}

  void add(const std::vector<std::string>& row);
  bool empty() const { return rows_.empty(); }
  std::string text() const;
  void print() const;

 private:
  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace gs
