#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gs {

// For an element's content or a quoted attribute. Every name from a file goes through it.
std::string html_escaped(std::string_view text);

// Three significant digits and a unit: "4.27 µs", "1.30 ms".
std::string duration_text(double time_us);

// Headings and cells are HTML. A heading that starts with '>' is a column of numbers.
class HtmlTable {
 public:
  explicit HtmlTable(std::vector<std::string> headings) : headings_(std::move(headings)) {}

  void add(const std::vector<std::string>& cells);
  bool empty() const { return rows_.empty(); }
  std::string html() const;

 private:
  std::string row_html(const std::vector<std::string>& cells, std::string_view tag) const;

  std::vector<std::string> headings_;
  std::string rows_;
};

// A whole page that loads nothing and runs no script.
std::string html_page(std::string_view title, std::string_view body);

}  // namespace gs
