#include "tools/report/layer_overview.h"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/base/text.h"
#include "tools/report/labels.h"
#include "tools/report/results.h"

namespace gs {
namespace {

// A name starts with its kind: gemv, gemm, cublaslt, generic.
std::string_view family_of(const Tactic& tactic) {
  return std::string_view(tactic.name()).substr(0, tactic.name().find('_'));
}

std::string estimates_text(const std::vector<double>& estimates_us) {
  if (estimates_us.empty()) return "-";
  if (estimates_us.size() == 1) return fmt::format("{:.1f}", estimates_us.front());
  return fmt::format("{:.1f} to {:.1f}", estimates_us.front(), estimates_us.back());
}

}  // namespace

void LayerOverview::extend(std::vector<Span>& spans, std::string_view text, int64_t m) {
  if (spans.empty() || spans.back().text != text) spans.push_back({std::string(text), {m, m}});
  spans.back().m.m_max = m;
}

std::string LayerOverview::spans_text(const std::vector<Span>& spans) {
  if (spans.size() == 1) return spans.front().text;
  return join(spans, ", ", [](const Span& span) { return span.text + " " + bucket_text(span.m); });
}

void LayerOverview::add(const Explanation& explanation) {
  const auto& [item, m, selection, ranking] = explanation;
  if (layers_.empty() || layers_.back().item != &item) layers_.push_back({&item});
  Layer& layer = layers_.back();
  const Tactic* chosen = selection.chain.empty() ? nullptr : selection.chain.front().tactic;
  extend(layer.families, chosen == nullptr ? "none" : family_of(*chosen), m);
  extend(layer.sources, source_name(selection.source), m);
  ++cases_[selection.source];
  if (chosen == nullptr) return;
  layer.estimates_us.push_back(chosen->estimate_us(m));
  const std::string& reason = selection.reason.empty() ? ranking.lost_entry : selection.reason;
  if (layer.note.empty() && !reason.empty()) layer.note = fmt::format("{} at M={}: {}", item.label(), m, reason);
}

void LayerOverview::print(const DeviceDescription& device) const {
  Table table({{"layer"},
               {"count", Table::kRight},
               {"problem"},
               {"M"},
               {"kernels"},
               {"source"},
               {"estimate us", Table::kRight}});
  const auto is_in_step = [](const Layer& layer) { return layer.item->count > 0; };
  const bool hides_variants = std::ranges::any_of(layers_, is_in_step);
  size_t variants = 0;
  std::string notes;
  for (const Layer& layer : layers_) {
    const WorkItem& item = *layer.item;
    if (!layer.note.empty()) notes += printable(layer.note) + "\n";
    if (hides_variants && !is_in_step(layer)) {
      ++variants;
      continue;
    }
    table.add({item.name, std::to_string(item.count), brief_description(item.fields),
               bucket_text({item.m.front(), item.m.back()}), spans_text(layer.families), spans_text(layer.sources),
               estimates_text(layer.estimates_us)});
  }
  const std::string counts = join(
      cases_, ", ", [](const auto& cases) { return fmt::format("{} {}", source_name(cases.first), cases.second); });
  const std::string hidden =
      variants == 0 ? "" : fmt::format(", with {} that engines run", counted(variants, "variant"));
  print_formatted("What would run on {}\n\n{}\n{}Cases by source{}: {}. --verbose explains each.\n",
                  device_title(device), table.text(), notes, hidden, counts);
}

}  // namespace gs
