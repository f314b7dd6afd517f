#pragma once

#include <string>
#include <vector>

#include "tools/report/html/timings.h"

namespace gs {

// An SVG element: the tuned time, cuBLASLt's and the floor against M, on logarithmic axes. Empty without points.
std::string time_chart(const std::vector<TimePoint>& points);

}  // namespace gs
