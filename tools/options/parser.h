#pragma once

#include <vector>

#include "tools/options/command.h"

namespace gs {

// Parses the command line, runs the command that it names and returns the exit status. Prints help and errors.
int run_command_line(const std::vector<Command>& commands, int argc, const char* const* argv);

// Likewise for a program that is one command.
int run_single_command(const Command& program, int argc, const char* const* argv);

}  // namespace gs
