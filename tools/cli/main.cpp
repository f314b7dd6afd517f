#include "tools/cli/commands.h"
#include "tools/options/parser.h"

int main(int argc, char** argv) {
  // In the order of --help.
  return gs::run_command_line(
      {gs::list_command(), gs::shapes_command(), gs::explain_command(), gs::check_command(), gs::tune_command(),
       gs::bench_command(), gs::worker_command(), gs::cache_command(), gs::report_command()},
      argc, argv);
}
