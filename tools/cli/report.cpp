#include "tools/report/html/report.h"

#include <fmt/core.h>

#include "runtime/base/files.h"
#include "runtime/cache/cache_file.h"
#include "tools/cli/commands.h"
#include "tools/options/common_options.h"
#include "tools/report/console.h"

namespace gs {
namespace {

int run_report(const Arguments& arguments) {
  const std::filesystem::path input = *arguments.text("CACHE");
  const std::filesystem::path output = read_output_path(arguments);
  write_file_atomically(output, report_html(load_cache(input, print_warning), input.filename().string()));
  print_note(fmt::format("wrote {}", output.string()));
  return kExitSuccess;
}

}  // namespace

Command report_command() {
  return {"report",
          "Draw a cache's results as one HTML page",
          {{.name = "CACHE", .help = "A tactic cache", .required = true},
           {.name = "output", .value_name = "FILE", .help = "The page to write", .letter = 'o', .required = true}},
          run_report};
}

}  // namespace gs
