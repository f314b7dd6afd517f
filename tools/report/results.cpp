#include "tools/report/results.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "runtime/base/error.h"

namespace gs {
namespace {

std::set<std::string> fields_that_differ(const std::vector<const WorkItem*>& items) {
  std::set<std::string> names;
  const auto add_differences = [&](const Fields& these, const Fields& those) {
    for (const auto& [name, value] : these) {
      if (const Value* other = those.find(name); other == nullptr || *other != value) names.insert(name);
    }
  };
  for (const WorkItem* item : items) {
    add_differences(item->fields, items.front()->fields);
    add_differences(items.front()->fields, item->fields);
  }
  return names;
}

}  // namespace

std::vector<std::string> distinct_labels(const std::vector<WorkItem>& items) {
  std::map<std::string, std::vector<const WorkItem*>> by_label;
  for (const WorkItem& item : items) by_label[item.label()].push_back(&item);
  std::vector<std::string> labels(items.size());
  for (const auto& [label, alike] : by_label) {
    const std::set<std::string> telling = fields_that_differ(alike);
    for (const WorkItem* item : alike) {
      std::string& text = labels[item - items.data()] = label;
      for (const auto& [name, value] : item->problem->key()) {
        if (telling.contains(name)) text += fmt::format(" {}={}", name, to_text(value));
      }
    }
  }
  return labels;
}

std::string device_title(const DeviceDescription& device) {
  return device.is_host() ? device.name + " (host backend)" : device.name;
}

std::string describe_case(const WorkItem& item, int64_t m) {
  const std::string fields = fmt::format("m={} {}", m, item.problem->key().describe());
  return item.name.empty() ? fields : fmt::format("{} ({})", item.name, fields);
}

void print_failure(const WorkItem& item, const Trial& trial) {
  print_error(fmt::format("{}: {}\n  on {}\n  {}", outcome_name(trial.outcome), trial.tactic,
                          describe_case(item, trial.m), trial.reason));
}

void warn_of_baseline_failures(const WorkItem& item, const std::vector<Trial>& failures) {
  for (const Trial& trial : failures) {
    print_warning(fmt::format("{} is left out of the comparison on {}: {}: {}", trial.tactic,
                              describe_case(item, trial.m), outcome_name(trial.outcome), trial.reason));
  }
}

void print_rejections(const std::vector<CachedRejection>& rejections) {
  for (const CachedRejection& rejection : rejections) {
    const std::string& shown = rejection.example.empty() ? rejection.cause : rejection.example;
    const bool is_one_of_many = rejection.count > 1 && shown != rejection.cause;
    print_formatted("{:7}  {}{}\n", rejection.count, is_one_of_many ? "such as: " : "", printable(shown));
  }
}

void note_time_spent(const SecondsSpent& spent, double whole_s) {
  constexpr std::array<const char*, SecondsSpent().size()> kNames = {
      "the rest", "start-up", "test data", "loading kernels", "verifying", "building graphs", "timing"};
  std::string text = fmt::format("{:.2f} s:", whole_s);
  for (size_t i = 1; i < spent.size(); ++i) {
    text += fmt::format(" {} {:.2f},", kNames[i], spent[i]);
    whole_s -= spent[i];
  }
  print_note(fmt::format("{} {} {:.2f}.", text, kNames[0], whole_s));
}

TimingTable::TimingTable(const std::string& remark_heading)
    : table_({{"problem"},
              {"M", Table::kRight},
              {"time us", Table::kRight},
              {"isolated us", Table::kRight},
              {"of floor", Table::kRight},
              {"vs cuBLASLt", Table::kRight},
              {remark_heading, Table::kRight},
              {"tactic"}}) {}

void TimingTable::add(const Row& row) {
  table_.add({row.problem, row.m, fmt::format("{:.2f}", row.time_us),
              row.isolated_us > 0 ? fmt::format("{:.2f}", row.isolated_us) : "-",
              fmt::format("{:.0f}%", 100 * row.floor_us / row.time_us),
              row.cublaslt_us ? fmt::format("{:.2f}x", *row.cublaslt_us / row.time_us) : "-", row.remark, row.tactic});
}

void TimingTable::print(const std::string& heading) const {
  if (!table_.empty()) print_formatted("{}\n\n{}", heading, table_.text());
}

}  // namespace gs
