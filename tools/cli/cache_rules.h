#pragma once

#include <vector>

#include "tools/cli/command.h"

namespace gs {

// The subcommands of `cache` that overrule the tuner: pin, unpin, ban and unban.
std::vector<Command> cache_rule_commands();

}  // namespace gs
