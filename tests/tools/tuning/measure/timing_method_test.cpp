#include "tools/tuning/measure/timing_method.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "runtime/device/open.h"
#include "tests/support/test.h"

namespace gs {
namespace {

TEST_CASE("a drop of the clock in the middle of a round changes no ranking", "[tuning]") {
  const auto rounds_slow_from = [](double time_us, int first_slow) {
    std::vector<Timing> rounds(5, {time_us, time_us});
    std::fill(rounds.begin() + first_slow, rounds.end(), Timing{1.12 * time_us, 1.12 * time_us});
    return rounds;
  };
  std::vector<std::vector<Timing>> rounds = {rounds_slow_from(102, 3), rounds_slow_from(100, 2)};
  const auto ratio = [&] { return summarize_rounds(rounds[0]).score() / summarize_rounds(rounds[1]).score(); };
  CHECK(ratio() < 0.92);
  cancel_drift(rounds);
  CHECK(ratio() == Approx(1.02));
}

// The least that is read between two reads of one copy, as the overlapped and the isolated replay take turns.
int least_reuse_distance(int launches, int copies) {
  std::map<int, int> last_read;
  int least = copies;
  for (int i = 0; i < 4 * launches; ++i) {
    const auto [last, is_first] = last_read.try_emplace(i % (2 * launches) % copies, i);
    if (!is_first) least = std::min(least, i - std::exchange(last->second, i));
  }
  return least;
}

TEST_CASE("no replay finds weights that the one before left in the L2", "[tuning]") {
  const DeviceDescription device = describe_device({.name = GENERATE("h100", "b200")});
  const auto timing_level =
      GENERATE(TimingLevel::kScreen, TimingLevel::kFinal, TimingLevel::kRecord, TimingLevel::kPublish);
  for (int step = 0; step < 95; ++step) {
    const double bytes = 5e6 * std::pow(1.07, step);
    const Work work = {.bytes = bytes, .cold_bytes = bytes, .flops = bytes};
    const int copies = copies_to_rotate(work, device, int64_t{80} << 30);
    const int launches = launches_per_replay(timing_level, 2 + floor_us(work, device), copies, work, device);
    CAPTURE(bytes, copies, launches);
    REQUIRE(copies >= 8);
    REQUIRE(copies * bytes >= 400e6);
    REQUIRE(least_reuse_distance(launches, copies) * bytes >= 4.0 * static_cast<double>(device.l2_bytes));
  }
}

TEST_CASE("copies fit in free memory, and a time beyond the peak bandwidth is refused", "[tuning]") {
  const DeviceDescription h100 = describe_device({.name = "h100"});
  const Work work = {.bytes = 1e9, .cold_bytes = 1e9, .flops = 1e9};
  CHECK(copies_to_rotate(work, h100, int64_t{6'500'000'000}) == 3);
  CHECK(copies_to_rotate({.bytes = 1e9, .cold_bytes = 1e9, .flops = 4e12}, h100, int64_t{80} << 30) == 2);
  CHECK_FALSE(beats_peak_bandwidth({.time_us = 320, .isolated_us = 322}, work, h100));
  CHECK_FALSE(beats_peak_bandwidth({.time_us = 320}, work, h100));
  CHECK_THAT(beats_peak_bandwidth({.time_us = 278, .isolated_us = 322}, work, h100).value(),
             test::contains("3.60 TB/s"));
}

}  // namespace
}  // namespace gs
