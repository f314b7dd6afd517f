#include "tools/report/html/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "runtime/base/text.h"
#include "runtime/cache/cache_text.h"
#include "tools/report/html/chart.h"
#include "tools/report/html/page.h"
#include "tools/report/labels.h"
#include "tools/workloads/workload.h"

namespace gs {
namespace {

using DeviceProblems = std::span<const CachedProblem* const>;

// A browser slows down with thousands of charts; later problems keep their tables.
constexpr size_t kMostCharts = 300;

constexpr std::string_view kNoFigure = "<span class=\"faint\">–</span>";

constexpr auto kLayerColours = std::to_array<std::string_view>(
    {"#3b7ddd", "#e8912d", "#2fa37a", "#c95d9e", "#7a62c9", "#56b4d9", "#b5a12c", "#d65a4a", "#8a94a4"});

// The last colour stands for all the small layers.
std::string_view layer_colour(size_t index) { return kLayerColours[std::min(index, kLayerColours.size() - 1)]; }

std::string code_html(std::string_view text) { return fmt::format("<code>{}</code>", html_escaped(text)); }

std::string time_html(double time_us) { return time_us > 0 ? duration_text(time_us) : std::string(kNoFigure); }

std::string floor_share_html(double time_us, double floor_us) {
  return time_us > 0 && floor_us > 0 ? fmt::format("{:.0f}%", 100 * floor_us / time_us) : std::string(kNoFigure);
}

std::string gain_html(double time_us, double cublaslt_us) {
  if (time_us <= 0 || cublaslt_us <= 0) return std::string(kNoFigure);
  const double gain = cublaslt_us / time_us;
  return fmt::format("<span class=\"{}\">{:.2f}×</span>", gain > 1.02 ? "good" : gain < 0.98 ? "bad" : "", gain);
}

std::string problem_title(const CachedProblem& problem) {
  const std::string names = names_text(problem);
  return html_escaped(names.empty() ? brief_description(problem.key.problem) : names);
}

class GeometricMean {
 public:
  void add_ratio(double above, double below) {
    if (above <= 0 || below <= 0) return;
    sum_ += std::log(above) - std::log(below);
    ++count_;
  }
  double value() const { return count_ == 0 ? 0 : std::exp(sum_ / count_); }

 private:
  double sum_ = 0;
  double count_ = 0;
};

std::string summary_html(DeviceProblems problems) {
  GeometricMean gain;
  GeometricMean floor_share;
  size_t buckets = 0;
  size_t failures = 0;
  int64_t latest = 0;
  for (const CachedProblem* problem : problems) {
    for (const TimePoint& point : time_points(*problem)) {
      ++buckets;
      gain.add_ratio(point.cublaslt_us.value_or(0), point.time_us);
      floor_share.add_ratio(point.floor_us, point.time_us);
    }
    for (const CacheEntry& entry : problem->entries) {
      failures += entry.failures.size();
      latest = std::max(latest, entry.tuned_at);
    }
  }
  const auto tile = [](const auto& figure, std::string_view meaning, std::string_view style = "") {
    return fmt::format("<div class=\"tile {}\"><b>{}</b>{}</div>\n", style, figure, meaning);
  };
  std::string tiles = tile(problems.size(), problems.size() == 1 ? "problem" : "problems");
  tiles += tile(buckets, buckets == 1 ? "bucket tuned" : "buckets tuned");
  if (gain.value() > 0) tiles += tile(gain_html(1, gain.value()), "as fast as cuBLASLt, geometric mean");
  tiles += tile(floor_share_html(1, floor_share.value()), "of the floor, geometric mean");
  tiles += tile(failures, failures == 1 ? "failure" : "failures", failures > 0 ? "bad" : "");
  const std::string date = latest > 0 ? fmt::format("<p class=\"faint\">Last tuned {}</p>\n", utc_text(latest)) : "";
  return fmt::format("<div class=\"tiles\">\n{}</div>\n{}", tiles, date);
}

std::string shares_html(const ModelEstimate& model, const StepEstimate& step) {
  std::string bar = "<div class=\"shares\">";
  for (size_t i = 0; i < step.layer_us.size(); ++i) {
    const double percent = 100 * step.layer_us[i] / step.total.time_us;
    bar += fmt::format(R"html(<i style="width:{:.2f}%;background:{}" title="{}: {} ({:.0f}%)"></i>)html", percent,
                       layer_colour(i), html_escaped(model.layers[i].name), duration_text(step.layer_us[i]), percent);
  }
  return bar + "</div>";
}

std::string model_html(const ModelEstimate& model) {
  std::string keys;
  for (size_t i = 0; i < model.layers.size(); ++i) {
    keys += fmt::format(R"(<span class="key"><i style="background:{}"></i>{} × {}</span> )", layer_colour(i),
                        html_escaped(model.layers[i].name), model.layers[i].count);
  }
  HtmlTable table({">M", ">Step", ">Of floor", ">cuBLASLt", ">Gain", "Where the time goes"});
  std::vector<TimePoint> points;
  for (const StepEstimate& step : model.steps) {
    const TimePoint& total = points.emplace_back(step.total);
    const double vendor_us = total.cublaslt_us.value_or(0);
    table.add({std::to_string(total.m), time_html(total.time_us), floor_share_html(total.time_us, total.floor_us),
               time_html(vendor_us), gain_html(total.time_us, vendor_us), shares_html(model, step)});
  }
  return fmt::format("<section class=\"card\"><h4>{}</h4>\n<p>{}</p>\n<div class=\"beside\">{}{}</div></section>\n",
                     html_escaped(model.model), keys, time_chart(points), table.html());
}

std::string models_html(DeviceProblems problems) {
  const std::vector<ModelEstimate> models = estimate_models(problems);
  if (models.empty()) return "";
  return "<h3>Estimated time per step</h3>\n<p class=\"faint\">The sum of the layers listed, on one rank: no "
         "attention, "
         "norms or communication, and no layer that this cache lacks. Past its last bucket the LM head keeps that "
         "bucket's time, since only sampled tokens reach it. A layer that cuBLASLt cannot run counts at its tuned time "
         "in both totals.</p>\n" +
         join(models, "", model_html);
}

std::string rules_html(std::string_view what, const std::vector<TacticRule>& rules) {
  return join(rules, "", [&](const TacticRule& rule) {
    return fmt::format("<p>{}, M {}: {}</p>\n", what, bucket_text(rule.bucket), code_html(rule.tactic));
  });
}

std::string problem_html(const CachedProblem& problem, bool with_chart) {
  HtmlTable table({">M", "Winner", ">Time", ">Isolated", ">Of floor", ">cuBLASLt", ">Gain"});
  for (const CacheEntry& entry : problem.entries) {
    const double vendor_us = entry.cublaslt_us.value_or(0);
    const std::string winner =
        entry.tactic.empty() ? "<span class=\"bad\">nothing could run</span>" : code_html(entry.tactic);
    table.add({bucket_text(entry.bucket), winner, time_html(entry.time_us), time_html(entry.isolated_us),
               floor_share_html(entry.time_us, entry.floor_us), time_html(vendor_us),
               gain_html(entry.time_us, vendor_us)});
  }
  return fmt::format(
      "<section class=\"card\"><h4>{}</h4>\n<p class=\"faint\">{}</p>\n{}{}<div "
      "class=\"beside\">{}{}</div></section>\n",
      problem_title(problem), code_html(problem_text(problem.key.problem)), rules_html("Pinned", problem.pins),
      rules_html("Banned", problem.bans), with_chart ? time_chart(time_points(problem)) : "",
      table.empty() ? "" : table.html());
}

std::string layers_html(DeviceProblems problems) {
  std::string html =
      "<h3>Layers</h3>\n<p class=\"faint\">Each bucket is timed at its largest M. Time lets a launch overlap the one "
      "before it, and Isolated does not. The floor is the time at the device's usable bandwidth and sustained "
      "arithmetic, which a kernel can pass by a little. "
      "cuBLASLt runs the same shape in BF16 where it lacks the format.</p>\n";
  for (size_t i = 0; i < problems.size(); ++i) html += problem_html(*problems[i], i < kMostCharts);
  return html;
}

std::string failures_html(DeviceProblems problems) {
  HtmlTable table({"Problem", ">M", "Tactic", "Cause", "Reason"});
  for (const CachedProblem* problem : problems) {
    for (const CacheEntry& entry : problem->entries) {
      for (const CachedFailure& failure : entry.failures) {
        table.add({problem_title(*problem), bucket_text(entry.bucket), code_html(failure.tactic),
                   html_escaped(failure.cause), html_escaped(failure.reason)});
      }
    }
  }
  if (table.empty()) return "";
  return "<h3 class=\"bad\">Failures</h3>\n<p class=\"faint\">These tactics passed the gate and then went wrong. Each "
         "is "
         "a bug.</p>\n<div class=\"card\">" +
         table.html() + "</div>\n";
}

std::string rejections_html(DeviceProblems problems) {
  struct CauseTotal {
    std::string cause;
    double count = 0;
    int64_t buckets = 0;
    std::string example;
  };
  std::map<std::string, CauseTotal> by_cause;
  for (const CachedProblem* problem : problems) {
    for (const CacheEntry& entry : problem->entries) {
      for (const CachedRejection& rejection : entry.rejections) {
        CauseTotal& total = by_cause[rejection.cause];
        if (total.buckets++ == 0) {
          total.example = fmt::format("{}, M {}: {}", problem_title(*problem), bucket_text(entry.bucket),
                                      html_escaped(rejection.example));
        }
        total.cause = rejection.cause;
        total.count += static_cast<double>(rejection.count);
      }
    }
  }
  std::vector<CauseTotal> totals;
  for (auto& [cause, total] : by_cause) totals.push_back(std::move(total));
  std::stable_sort(totals.begin(), totals.end(), [](const auto& a, const auto& b) { return a.count > b.count; });
  HtmlTable table({"Cause", ">Candidates", ">Buckets", "Example"});
  for (const CauseTotal& total : totals)
    table.add(
        {html_escaped(total.cause), fmt::format("{:.0f}", total.count), std::to_string(total.buckets), total.example});
  return "<h3>Rejections by cause</h3>\n" +
         (table.empty() ? "<p class=\"faint\">No candidate was rejected.</p>\n"
                        : "<p class=\"faint\">Candidates that were refused before launch.</p>\n<div class=\"card\">" +
                              table.html() + "</div>\n");
}

}  // namespace

std::string report_html(const Cache& cache, std::string_view name) {
  std::string body = fmt::format("<h1>Tuning report</h1>\n<p class=\"faint\">gemmsmith · {}</p>\n", html_escaped(name));
  body += rules_html("Banned everywhere", cache.bans());
  const std::vector<const CachedProblem*> problems = cache.problems();
  if (problems.empty()) body += "<p>This cache has no entries.</p>\n";
  for (auto first = problems.begin(); first != problems.end();) {
    const CacheKey& key = (*first)->key;
    const auto last = std::find_if(first, problems.end(), [&](const CachedProblem* other) {
      return other->key.device != key.device || other->key.sm_count != key.sm_count;
    });
    const DeviceProblems own(first, last);
    body += fmt::format("<h2>{}</h2>\n", html_escaped(device_text(key)));
    body += summary_html(own) + failures_html(own) + models_html(own) + layers_html(own) + rejections_html(own);
    first = last;
  }
  return html_page(fmt::format("{}: gemmsmith tuning report", name), body);
}

}  // namespace gs
