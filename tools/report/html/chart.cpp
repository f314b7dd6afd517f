#include "tools/report/html/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "tools/report/html/page.h"

namespace gs {
namespace {

constexpr double kChartWidth = 420;
constexpr double kChartHeight = 270;
constexpr double kPlotLeft = 56;
constexpr double kPlotRight = kChartWidth - 22;
constexpr double kPlotTop = 28;
constexpr double kPlotBottom = kChartHeight - 38;

struct ChartSeries {
  std::string_view label;
  std::string_view style;
  double (*time_us)(const TimePoint&);
};

// Later ones are drawn on top.
constexpr std::array<ChartSeries, 3> kChartSeries = {{
    {"floor", "floor", [](const TimePoint& point) { return point.floor_us; }},
    {"cuBLASLt", "vendor", [](const TimePoint& point) { return point.cublaslt_us.value_or(0); }},
    {"tuned", "tuned", [](const TimePoint& point) { return point.time_us; }},
}};

bool is_drawable(double time_us) { return time_us > 1e-9 && time_us < 1e15; }

struct LogAxis {
  double low;
  double high;
  double start;
  double end;

  double position(double value) const {
    return std::lerp(start, end, low == high ? 0.5 : std::log(value / low) / std::log(high / low));
  }
};

// Of 1, 2, 5, 10, 20 and so on, those that enclose the range; only powers of ten if it is wide.
std::vector<double> time_ticks(double low, double high) {
  const bool is_wide = high / low > 100;
  std::vector<double> ticks;
  for (int exponent = static_cast<int>(std::floor(std::log10(low))) - 1;; ++exponent) {
    for (const double step : {1.0, 2.0, 5.0}) {
      if (is_wide && step > 1) continue;
      const double tick = step * std::pow(10.0, exponent);
      if (tick <= low) ticks.clear();
      ticks.push_back(tick);
      if (tick > high) return ticks;
    }
  }
}

std::string tick_text(double time_us) {
  if (time_us >= 1e6) return fmt::format("{:g} s", time_us / 1e6);
  return time_us >= 1e3 ? fmt::format("{:g} ms", time_us / 1e3) : fmt::format("{:g} µs", time_us);
}

std::string time_axis_svg(const std::vector<double>& ticks, const LogAxis& axis) {
  std::string svg;
  for (const double tick : ticks) {
    svg += fmt::format(
        R"(<path class="grid" d="M{0} {1:.1f}H{2}"/><text x="{3}" y="{4:.1f}" text-anchor="end">{5}</text>)", kPlotLeft,
        axis.position(tick), kPlotRight, kPlotLeft - 6, axis.position(tick) + 4, tick_text(tick));
  }
  return svg;
}

// Labels the M that were timed, from the largest down, as far as they have room.
std::string m_axis_svg(const std::vector<TimePoint>& points, const LogAxis& axis) {
  constexpr double kDigitWidth = 7;
  std::string svg = fmt::format(R"svg(<text x="{}" y="{}" text-anchor="middle">M (tokens)</text>)svg",
                                (kPlotLeft + kPlotRight) / 2, kChartHeight - 4);
  double free_below = 2 * kChartWidth;
  for (size_t i = points.size(); i-- > 0;) {
    const std::string label = std::to_string(points[i].m);
    const double x = axis.position(static_cast<double>(points[i].m));
    const double half_width = kDigitWidth * static_cast<double>(label.size() + 1) / 2;
    if (x + half_width > free_below) continue;
    free_below = x - half_width;
    svg += fmt::format(
        R"(<path class="grid" d="M{0:.1f} {1}V{2}"/><text x="{0:.1f}" y="{3}" text-anchor="middle">{4}</text>)", x,
        kPlotTop, kPlotBottom + 4, kPlotBottom + 17, label);
  }
  return svg;
}

// Empty if the series has no point. Its key goes at `key_x`.
std::string series_svg(const ChartSeries& series, const std::vector<TimePoint>& points, const LogAxis& across,
                       const LogAxis& up, double key_x) {
  std::string line;
  std::string dots;
  for (const TimePoint& point : points) {
    const double time_us = series.time_us(point);
    if (!is_drawable(time_us)) continue;
    const double x = across.position(static_cast<double>(point.m));
    const double y = up.position(time_us);
    line += fmt::format("{:.1f},{:.1f} ", x, y);
    dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}"><title>{}, M={}: {}</title></circle>)", x, y,
                        series.style == "floor" ? 2 : 3, series.label, point.m, duration_text(time_us));
  }
  if (line.empty()) return "";
  return fmt::format(
      R"(<g class="{}"><polyline points="{}"/>{}<polyline points="{},10 {},10"/><text x="{}" y="14">{}</text></g>)",
      series.style, line, dots, key_x, key_x + 18, key_x + 23, series.label);
}

}  // namespace

std::string time_chart(const std::vector<TimePoint>& points) {
  std::vector<double> times;
  for (const TimePoint& point : points) {
    for (const ChartSeries& series : kChartSeries) {
      if (is_drawable(series.time_us(point))) times.push_back(series.time_us(point));
    }
  }
  if (times.empty()) return "";
  const auto [low, high] = std::minmax_element(times.begin(), times.end());
  const std::vector<double> ticks = time_ticks(*low, *high);
  const LogAxis up{ticks.front(), ticks.back(), kPlotBottom, kPlotTop};
  const LogAxis across{static_cast<double>(points.front().m), static_cast<double>(points.back().m), kPlotLeft + 8,
                       kPlotRight - 4};

  constexpr double kKeyWidth = 92;
  std::string svg =
      fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="Time against M">)", kChartWidth, kChartHeight);
  svg += time_axis_svg(ticks, up) + m_axis_svg(points, across);
  double key_x = kPlotRight - kKeyWidth / 2;
  for (const ChartSeries& series : kChartSeries) {
    const std::string drawn = series_svg(series, points, across, up, key_x - 10);
    if (!drawn.empty()) key_x -= kKeyWidth;
    svg += drawn;
  }
  return svg + "</svg>\n";
}

}  // namespace gs
