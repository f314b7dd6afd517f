#pragma once

#include <array>
#include <functional>

#include "platform.h"

inline double time_us(const Platform& platform, const std::function<void()>& replay) {
  std::array<CUevent, 2> marks = {};
  for (CUevent& mark : marks) {
    DRIVER(cuEventCreate, &mark, CU_EVENT_DEFAULT);
    replay();  // the first is a warm-up
    DRIVER(cuEventRecord, mark, platform.stream());
  }
  DRIVER(cuStreamSynchronize, platform.stream());
  float milliseconds = 0;
  DRIVER(cuEventElapsedTime, &milliseconds, marks[0], marks[1]);
  for (CUevent mark : marks) DRIVER(cuEventDestroy, mark);
  return milliseconds * 1000.0;
}
