#include "tools/workloads/csv.h"

#include <algorithm>
#include <cmath>

#include "runtime/base/error.h"
#include "runtime/base/fields.h"
#include "tools/workloads/common/text.h"

namespace gs {
namespace {

// "1,234,567" with separator "," gives "1234567". A text that is not grouped in threes comes back as it is.
std::string without_grouping(const std::string& text, std::string_view separator) {
  const size_t first = text.find(separator);
  if (first == 0 || first > 3) return text;
  std::string digits = text.substr(0, first);
  for (size_t at = first; at < text.size(); at += separator.size() + 3) {
    if (text.compare(at, separator.size(), separator) != 0 || at + separator.size() + 3 > text.size()) return text;
    digits += text.substr(at + separator.size(), 3);
  }
  return digits;
}

constexpr std::string_view kCsvDelimiters = ",;\t| ";

// Just past the quote that closes the cell which opens at `start`, or npos.
size_t end_of_quoted_cell(std::string_view text, size_t start) {
  size_t quote = text.find('"', start + 1);
  while (quote != std::string_view::npos && text.substr(quote).starts_with("\"\"")) quote = text.find('"', quote + 2);
  return quote == std::string_view::npos ? quote : quote + 1;
}

// Npos if a cell's quote is not closed, or only by one that opens a cell of a later line.
size_t row_length(std::string_view text) {
  const auto is_delimiter = [&](size_t at) { return kCsvDelimiters.find(text[at]) != std::string_view::npos; };
  const auto ends_line = [&](size_t at) { return at == text.size() || text[at] == '\r' || text[at] == '\n'; };
  const bool spaces_delimit =
      text.substr(0, text.find_first_of("\r\n")).find_first_of(",;\t|") == std::string_view::npos;
  size_t at = 0;
  for (bool starts_cell = true; !ends_line(at);) {
    if (text[at] != '"' || !starts_cell) {
      if (text[at] != ' ' || spaces_delimit) starts_cell = is_delimiter(at);
      ++at;
      continue;
    }
    const size_t end = end_of_quoted_cell(text, at);
    if (end == std::string_view::npos) return end;
    const bool spans_lines = text.substr(at, end - at).find_first_of("\r\n") != std::string_view::npos;
    if (spans_lines && !ends_line(end) && !is_delimiter(end)) return std::string_view::npos;
    at = end;
    starts_cell = false;
  }
  return at;
}

int64_t line_breaks_in(std::string_view text) {
  return std::max(std::count(text.begin(), text.end(), '\n'), std::count(text.begin(), text.end(), '\r'));
}

}  // namespace

bool LineReader::next() {
  while (!rest_.empty()) {
    const size_t line_end = std::min(rest_.find_first_of("\r\n"), rest_.size());
    const size_t row_end = trim_blanks(rest_.substr(0, line_end)).starts_with('#') ? line_end : row_length(rest_);
    has_open_quote_ = row_end == std::string_view::npos;
    const size_t end = has_open_quote_ ? line_end : row_end;
    line_ = rest_.substr(0, end);
    rest_.remove_prefix(std::min(rest_.size(), end + (rest_.substr(end).starts_with("\r\n") ? 2 : 1)));
    number_ = lines_read_ + 1;
    lines_read_ = number_ + line_breaks_in(line_);
    const size_t first = line_.find_first_not_of(" \t\r\n,;|\"\x1a");
    if (first == std::string_view::npos) continue;
    is_comment_ = line_[first] == '#';
    if (is_comment_) line_.remove_prefix(first + 1);
    return true;
  }
  return false;
}

std::vector<std::string> split_cells(std::string_view line, char delimiter) {
  constexpr size_t kMaxCells = 1000;  // the rest of such a line stays in its last cell
  std::vector<std::string> cells(1);
  bool quoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    if (quoted && line.substr(i).starts_with("\"\"")) {
      cells.back() += line[i++];
    } else if (line[i] == '"' && (quoted || cells.back().empty())) {
      quoted = !quoted;
    } else if (line[i] == delimiter && !quoted && cells.size() < kMaxCells) {
      if (delimiter != ' ' || !cells.back().empty()) cells.emplace_back();
    } else if (line[i] != ' ' || !cells.back().empty()) {
      cells.back() += line[i];
    }
  }
  for (std::string& cell : cells) cell = std::string(trim_blanks(cell));
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

int64_t size_from_cell(std::string_view cell, char delimiter) {
  std::string text(cell.starts_with('+') ? cell.substr(1) : cell);
  for (const std::string_view separator : {" ", "'", "_", "\xc2\xa0", "\xe2\x80\xaf"})
    text = without_grouping(text, separator);
  if (delimiter == ',') text = without_grouping(text, ",");
  if (without_grouping(text, ".") != text || without_grouping(text, ",") != text)
    bad_input("has a separator that may mark thousands or decimals; write plain digits");
  if (delimiter != ',') std::replace(text.begin(), text.end(), ',', '.');
  const Value value = value_from_text(text);
  if (const auto* whole = std::get_if<int64_t>(&value); whole != nullptr && *whole >= 1) return *whole;
  const auto* real = std::get_if<double>(&value);
  if (real != nullptr && *real >= 1 && *real < 0x1p53 && *real == std::trunc(*real)) return static_cast<int64_t>(*real);
  bad_input("is not a whole number from 1 to 2^63 - 1");
}

}  // namespace gs
