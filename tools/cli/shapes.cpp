#include <fmt/core.h>

#include "runtime/base/text.h"
#include "tools/cli/commands.h"
#include "tools/options/common_options.h"
#include "tools/options/work_options.h"
#include "tools/report/console.h"
#include "tools/workloads/workload_json.h"

namespace gs {
namespace {

std::string token_counts_text(const std::vector<int64_t>& counts) {
  constexpr size_t kMostShown = 16;
  if (counts.size() > kMostShown)
    return fmt::format("{} to {} in {} buckets", counts.front(), counts.back(), counts.size());
  return join(counts, ",", [](int64_t m) { return std::to_string(m); });
}

void print_shapes(const Workload& workload) {
  if (!workload.model.empty()) fmt::print("{}\n", printable(workload.model));
  Table table({{"name"}, {"count", Table::kRight}, {"problem"}, {"m"}});
  for (const WorkItem& item : workload.items) {
    const Fields shown = item.problem ? item.problem->key() : item.fields;
    table.add({item.name, std::to_string(item.count), problem_text(shown), token_counts_text(item.m)});
  }
  table.print();
}

int run_shapes(const Arguments& arguments) {
  const Workload workload = read_workload(read_work_request(arguments));
  if (arguments.has("json")) {
    fmt::print("{}", workload_text(workload));
  } else {
    print_shapes(workload);
  }
  for (const std::string& note : workload.notes) print_note(note);
  for (const std::string& cause : causes_of_skipping(workload.items)) print_warning("cannot be computed: " + cause);
  return kExitSuccess;
}

}  // namespace

Command shapes_command() {
  return {"shapes", "Print the problems of a workload, a model or a shape list",
          work_options() + Options{json_option()}, run_shapes};
}

}  // namespace gs
