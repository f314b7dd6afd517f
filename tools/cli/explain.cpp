#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "tools/cli/commands.h"
#include "tools/options/cache_option.h"
#include "tools/options/common_options.h"
#include "tools/options/device_options.h"
#include "tools/options/work_options.h"
#include "tools/report/layer_overview.h"
#include "tools/report/results.h"

namespace gs {
namespace {

int run_explain(const Arguments& arguments) {
  const Workload workload = read_work(arguments);
  const TacticFilter filter = read_tactic_filter(arguments);
  const SelectedDevice device(read_device_request(arguments, DeviceNeed::kDescription));
  const CacheOption cache(arguments, device.description());
  const bool as_json = arguments.has("json");
  const bool lists_tactics = arguments.has("all") || arguments.has("tactic");
  const bool as_overview = workload.items.size() > 1 && !as_json && !lists_tactics && !arguments.has("verbose");

  Json rows = Json::array();
  LayerOverview overview;
  int status = kExitSuccess;
  for (const WorkItem& item : workload.items) {
    Selector selector(*item.problem, device.target(), {cache.get(), filter.backend});
    for (const int64_t m : item.m) {
      const Ranking ranking = selector.rank(m);
      const Explanation explanation = {item, m, selector.select(ranking, m), ranking};
      if (as_json) {
        rows.push_back(explanation_json(explanation, device.description(), filter));
      } else if (as_overview) {
        overview.add(explanation);
      } else {
        print_explanation(explanation, device.description(), filter, lists_tactics);
      }
      if (explanation.selection.chain.empty()) {
        print_error(fmt::format("nothing can run {}: {}", describe_case(item, m), explanation.selection.reason));
        status = kExitJobFailed;
      }
    }
  }
  if (as_json) print_json(rows);
  if (as_overview) overview.print(device.description());
  return status;
}

}  // namespace

Command explain_command() {
  const Options own = {cache_option(),
                       verbose_option("Explain each problem at each M, instead of a line for each"),
                       {.name = "all", .help = "Likewise, and list every tactic"},
                       json_option()};
  return {"explain", "Say what would run, and why the rest would not; needs no GPU",
          own + device_options() + work_options(), run_explain};
}

}  // namespace gs
