#include "tools/cli/command.h"

namespace gs {

// Each is defined in commands/<name>.cpp.
Command list_command();
Command shapes_command();
Command explain_command();
Command check_command();
Command tune_command();
Command bench_command();
Command worker_command();
Command cache_command();
Command report_command();

std::vector<Command> commands() {
  return {
      // In the order of --help.
      list_command(),  shapes_command(), explain_command(), check_command(),  tune_command(),
      bench_command(), worker_command(), cache_command(),   report_command(),
  };
}

}  // namespace gs
