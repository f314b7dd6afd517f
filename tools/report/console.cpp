#include "tools/report/console.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

namespace gs {
namespace {

// Terminals also obey U+0080 to U+009F, which UTF-8 writes as C2 80 to C2 9F.
std::string escape_controls(std::string_view text, std::string_view kept) {
  std::string shown;
  for (const char character : text) {
    const auto byte = static_cast<unsigned char>(character);
    const bool ends_wide_control = byte >= 0x80 && byte < 0xa0 && shown.ends_with('\xc2');
    if (ends_wide_control) shown.pop_back();
    const bool is_control = ends_wide_control || byte < 0x20 || byte == 0x7f;
    shown += is_control && kept.find(character) == std::string_view::npos ? fmt::format("\\x{:02x}", byte)
                                                                          : std::string(1, character);
  }
  return shown;
}

void print_diagnostic(std::string_view prefix, std::string_view message) {
  std::fflush(stdout);
  fmt::print(stderr, "{}{}\n", prefix, escape_controls(message, "\n"));
}

size_t display_width(std::string_view text) {
  return static_cast<size_t>(std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xc0) != 0x80; }));
}

}  // namespace

void print_text(std::string_view text) { fmt::print("{}", escape_controls(text, "\n")); }

void print_note(std::string_view message) { print_diagnostic("", message); }
void print_warning(std::string_view message) { print_diagnostic("warning: ", message); }
void print_error(std::string_view message) { print_diagnostic("error: ", message); }

void print_json(const Json& document) { fmt::print("{}", json_rows_text(document, 1)); }

std::string printable(std::string_view text) { return escape_controls(text, ""); }

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

void Table::add(const std::vector<std::string>& row) {
  auto& cells = rows_.emplace_back(columns_.size());
  std::transform(row.begin(), row.begin() + std::min(std::ssize(row), std::ssize(cells)), cells.begin(), printable);
}

std::string Table::text() const {
  std::vector<std::string> headings;
  std::vector<size_t> widths;
  for (const Column& column : columns_) {
    headings.push_back(column.heading);
    widths.push_back(display_width(column.heading));
  }
  for (const auto& row : rows_) {
    for (size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], display_width(row[i]));
  }
  std::string lines;
  const auto append = [&](const std::vector<std::string>& row) {
    std::string line;
    for (size_t i = 0; i < widths.size(); ++i) {
      const std::string padding(widths[i] - display_width(row[i]), ' ');
      line += (columns_[i].alignment == kLeft ? row[i] + padding : padding + row[i]) + "  ";
    }
    lines += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  };
  append(headings);
  std::for_each(rows_.begin(), rows_.end(), append);
  return lines;
}

void Table::print() const { fmt::print("{}", text()); }

}  // namespace gs
