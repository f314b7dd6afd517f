// Each is defined in the file of its name.
#pragma once

#include <vector>

#include "tools/options/command.h"

namespace gs {

Command list_command();
Command shapes_command();
Command explain_command();
Command check_command();
Command tune_command();
Command bench_command();
Command worker_command();
Command cache_command();
Command report_command();

// The subcommands of `cache` that overrule the tuner: pin, unpin, ban and unban.
std::vector<Command> cache_rule_commands();

}  // namespace gs
