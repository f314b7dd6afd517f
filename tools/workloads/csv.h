#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace gs {

// Hands out the rows of a CSV text, whether they end in LF, CRLF or CR. A quoted cell may hold line breaks. The
// delimiter may change from row to row, as in joined lists, which the packaged CSV libraries cannot follow.
class LineReader {
 public:
  explicit LineReader(std::string_view text) : rest_(text) {}

  // Passes over blank rows. False at the end.
  bool next();

  std::string_view line() const { return line_; }  // of a comment, what follows its #
  bool is_comment() const { return is_comment_; }
  bool has_open_quote() const { return has_open_quote_; }  // the row then ends with its line
  int64_t number() const { return number_; }               // of the row's first line

 private:
  std::string_view rest_;
  std::string_view line_;
  bool is_comment_ = false;
  bool has_open_quote_ = false;
  int64_t number_ = 0;
  int64_t lines_read_ = 0;
};

// Unquoted and trimmed, without empty cells at the end. A space as delimiter stands for any run of spaces.
std::vector<std::string> split_cells(std::string_view line, char delimiter);

// A size as a spreadsheet may write it: 4096, 4096.0, 4.096E+03, 4 096, or "4,096" where commas are the delimiter.
// Throws bad input for anything else, and for 1.000, which is one or a thousand.
int64_t size_from_cell(std::string_view cell, char delimiter);

}  // namespace gs
