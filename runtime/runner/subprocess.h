#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gs {

struct Subprocess {
  std::vector<std::string> command;
  std::vector<std::string> environment;  // each "NAME=VALUE", in place of this process's own
  std::string input;
  std::function<void(std::string_view)> on_line;  // for all that it prints
  std::function<bool()> should_stop;  // asked every 50 ms or sooner; true sends it SIGTERM, and later SIGKILL
};

// Runs a program, with no shell. Returns its exit status, or 128 plus the signal that ended it, or nothing in a process
// that ignores SIGCHLD. Throws if it cannot be started.
std::optional<int> run_subprocess(Subprocess program);

}  // namespace gs
