#pragma once

#include <cstdint>
#include <string_view>

#include "tools/tuning/measure/elapsed.h"

namespace gs {

// On standard error: a bar with the time left on a terminal, and otherwise a plain line now and then.
class Progress {
 public:
  explicit Progress(int64_t total);
  ~Progress() { clear(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void advance(std::string_view finished);

  // Before anything else is printed. The next `advance` draws the bar again.
  void clear();

 private:
  int64_t total_;
  int64_t done_ = 0;
  bool is_terminal_;
  bool is_drawn_ = false;
  Elapsed elapsed_;
  double next_line_s_ = 0;
};

}  // namespace gs
