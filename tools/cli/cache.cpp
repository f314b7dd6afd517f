#include <fmt/core.h>

#include "runtime/cache/cache_file.h"
#include "tools/cli/commands.h"
#include "tools/options/common_options.h"
#include "tools/options/device_options.h"
#include "tools/report/cache_listing.h"
#include "tools/report/console.h"

namespace gs {
namespace {

int run_cache_show(const Arguments& arguments) {
  const Cache cache = load_cache(arguments.text("CACHE").value(), print_warning);
  const auto print = arguments.has("json") ? print_cache_json : print_cache;
  if (arguments.has("device") || arguments.has("registry")) {
    const SelectedDevice device(read_device_request(arguments, DeviceNeed::kDescription));
    const Target target = device.target();
    print(cache, &target);
  } else {
    print(cache, nullptr);
  }
  return kExitSuccess;
}

int run_cache_merge(const Arguments& arguments) {
  Cache merged;
  for (const std::string& path : arguments.all("CACHE")) merged.merge(load_cache(path, print_warning));
  const std::string output = arguments.text("output").value();
  merged = edit_cache(
      output, [&](Cache& cache) { cache.merge(std::move(merged)); }, print_warning);
  if (arguments.has("json")) print_cache_json(merged, nullptr);
  print_note(fmt::format("{} now has {} of {}.", output, counted(merged.entry_count(), "bucket"),
                         counted(merged.problems().size(), "problem")));
  return kExitSuccess;
}

}  // namespace

Command cache_command() {
  const Options show = {{.name = "CACHE", .help = "A tactic cache", .required = true},
                        {"device", "NAME", "Also say which entries this device would serve: cuda:N, host, h100, ..."},
                        registry_option(),
                        json_option()};
  const Options merge = {
      {.name = "CACHE", .help = "The tactic caches", .repeats = true, .required = true},
      {.name = "output", .value_name = "FILE", .help = "The cache to add them to", .letter = 'o', .required = true},
      json_option()};
  std::vector<Command> subcommands = {{"show", "Print a cache's entries", show, run_cache_show},
                                      {"merge", "Merge caches; the newer entry wins", merge, run_cache_merge}};
  for (Command& command : cache_rule_commands()) subcommands.push_back(std::move(command));
  return {.name = "cache", .summary = "Show and merge tactic caches; pin and ban tactics", .subcommands = subcommands};
}

}  // namespace gs
