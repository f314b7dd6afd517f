#include "tools/report/html/page.h"

#include <fmt/core.h>

namespace gs {
namespace {

constexpr std::string_view kPageStyle = R"css(
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1b2029; --faint: #5c6675; --line: #e1e5eb;
  --tuned: #1f66d6; --vendor: #c96a00; --floor: #7a8494; --good: #167a43; --bad: #c22f2f; }
@media (prefers-color-scheme: dark) {
  :root { --page: #12151b; --card: #1b2029; --ink: #e7eaf0; --faint: #9aa4b4; --line: #2f3744;
    --tuned: #69a5ff; --vendor: #f2a33c; --floor: #8d97a7; --good: #58c98a; --bad: #ff7d7d; }
}
* { box-sizing: border-box; }
body { margin: 0 auto; padding: 32px 20px 64px; max-width: 1440px; background: var(--page); color: var(--ink);
  font: 14px/1.45 system-ui, sans-serif; }
h1, h2, h3, h4, p, a { overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 26px; }
h2 { margin: 36px 0 12px; font-size: 20px; }
h3 { margin: 28px 0 10px; font-size: 16px; }
h4 { margin: 0; font-size: 15px; }
p { margin: 6px 0; }
a { color: var(--tuned); text-decoration: none; }
code { font: 12px/1.4 ui-monospace, monospace; overflow-wrap: anywhere; }
.faint { color: var(--faint); }
.good { color: var(--good); }
.bad { color: var(--bad); }
.card, .tile { background: var(--card); border: 1px solid var(--line); border-radius: 8px; padding: 14px 16px; }
.card { margin: 12px 0; break-inside: avoid; }
.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(160px, 1fr)); gap: 12px; }
.tile { color: var(--faint); }
.tile b { display: block; font-size: 24px; color: var(--ink); }
.tile.bad b { color: var(--bad); }
.beside { display: flex; flex-wrap: wrap; gap: 8px 24px; align-items: flex-start; margin-top: 8px; }
.beside > svg { flex: 0 1 420px; min-width: 0; }
.scroll { flex: 1 1 560px; min-width: 0; overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-size: 13px; }
th, td { padding: 4px 8px; text-align: left; vertical-align: top; border-bottom: 1px solid var(--line); }
tr:last-child td { border-bottom: 0; }
th { color: var(--faint); font-weight: 500; white-space: nowrap; }
td > code { display: inline-block; min-width: 140px; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.shares { display: flex; min-width: 160px; height: 14px; margin-top: 2px; }
.shares i { display: block; }
.key { white-space: nowrap; margin-right: 12px; display: inline-block; }
.key i { display: inline-block; width: 10px; height: 10px; margin-right: 4px; border-radius: 2px; }
svg text { font-size: 11px; fill: var(--faint); }
svg .grid { stroke: var(--line); }
svg polyline { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round; }
svg circle { fill: currentColor; stroke: transparent; stroke-width: 8; }
.tuned { color: var(--tuned); }
.vendor { color: var(--vendor); }
.floor { color: var(--floor); }
.floor polyline { stroke-dasharray: 4 3; stroke-width: 1.5; }
)css";

}  // namespace

std::string html_escaped(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    switch (letter) {
      case '&': escaped += "&amp;"; break;
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      case '"': escaped += "&quot;"; break;
      case '\'': escaped += "&#39;"; break;
      default: escaped += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
  }
  return escaped;
}

std::string duration_text(double time_us) {
  double value = time_us;
  std::string_view unit = "µs";
  for (const std::string_view larger : {"ms", "s"}) {
    if (value < 999.5) break;
    value /= 1000;
    unit = larger;
  }
  if (value < 0.1 || value >= 999.5) return fmt::format("{:.3g} {}", value, unit);
  return fmt::format("{:.{}f} {}", value, value < 9.995 ? 2 : value < 99.95 ? 1 : 0, unit);
}

std::string HtmlTable::row_html(const std::vector<std::string>& cells, std::string_view tag) const {
  std::string row = "<tr>";
  for (size_t i = 0; i < cells.size(); ++i) {
    const bool is_number = headings_.at(i).starts_with('>');
    const std::string_view cell = std::string_view(cells[i]).substr(is_number && tag == "th" ? 1 : 0);
    row += fmt::format("<{0}{1}>{2}</{0}>", tag, is_number ? " class=\"number\"" : "", cell);
  }
  return row + "</tr>\n";
}

void HtmlTable::add(const std::vector<std::string>& cells) { rows_ += row_html(cells, "td"); }

std::string HtmlTable::html() const {
  return fmt::format("<div class=\"scroll\"><table>\n{}{}</table></div>\n", row_html(headings_, "th"), rows_);
}

std::string html_page(std::string_view title, std::string_view body) {
  return fmt::format(R"html(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{}</title>
<style>{}</style>
</head>
<body>
{}</body>
</html>
)html",
                     html_escaped(title), kPageStyle, body);
}

}  // namespace gs
