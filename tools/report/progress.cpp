#include "tools/report/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>
#include <utility>

#include "tools/report/console.h"

namespace gs {
namespace {

constexpr int64_t kBarWidth = 24;
constexpr double kSecondsBetweenLines = 2;
constexpr const char* kEraseLine = "\r\033[K";

size_t terminal_columns() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(int64_t total) : total_(total), is_terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::advance(std::string_view finished) {
  total_ = std::max(total_, ++done_);
  const double spent_s = elapsed_.seconds();
  const auto left_s = std::llround(spent_s / static_cast<double>(done_) * static_cast<double>(total_ - done_));
  const std::string line =
      fmt::format("{}/{}, {}:{:02} left  {}", done_, total_, left_s / 60, left_s % 60, printable(finished));
  if (is_terminal_) {
    const std::string bar = fmt::format("[{:-<{}}] ", std::string(done_ * kBarWidth / total_, '#'), kBarWidth);
    fmt::print(stderr, "{}{:.{}}", kEraseLine, bar + line, terminal_columns() - 1);
    is_drawn_ = true;
  } else if (spent_s >= next_line_s_ || done_ == total_) {
    print_note(line);
    next_line_s_ = spent_s + kSecondsBetweenLines;
  }
}

void Progress::clear() {
  if (std::exchange(is_drawn_, false)) std::fputs(kEraseLine, stderr);
}

}  // namespace gs
