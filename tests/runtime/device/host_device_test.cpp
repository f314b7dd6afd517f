#include <atomic>
#include <thread>

#include "runtime/device/open.h"
#include "runtime/device/thread_pool.h"
#include "tests/support/test.h"

namespace gs::test {
namespace {

template <class Body>
void run_on(ThreadPool& pool, int64_t count, const Body& body) {
  pool.run(count, &body, [](const void* held, int64_t index) { (*static_cast<const Body*>(held))(index); });
}

}  // namespace

TEST_CASE("the pool visits each index once, from many callers and in nested loops", "[device]") {
  ThreadPool pool(3);
  std::atomic<int> wrong = 0;
  std::vector<std::thread> callers(4);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int64_t count = 0; count < 200; ++count) {
        std::vector<int> visits(static_cast<size_t>(count) * 2);
        run_on(pool, count, [&](int64_t i) { run_on(pool, 2, [&](int64_t j) { ++visits[2 * i + j]; }); });
        if (visits != std::vector<int>(visits.size(), 1)) ++wrong;
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  CHECK(wrong == 0);
}

TEST_CASE("an exception on any thread reaches the caller, and the pool goes on", "[device]") {
  ThreadPool pool(3);
  CHECK_THROWS_WITH(run_on(pool, 1000, [](int64_t i) { i % 100 == 99 ? throw std::runtime_error("late") : void(); }),
                    "late");
  std::atomic<int64_t> sum = 0;
  run_on(pool, 100, [&](int64_t i) { sum += i; });
  CHECK(sum == 4950);
}

TEST_CASE("host memory is aligned, and too much of it is an error", "[device]") {
  const auto host = open_device({.name = "host"});
  CHECK(host->description().name == "CPU");
  CHECK(reinterpret_cast<uintptr_t>(host->allocate(1).get()) % 256 == 0);
  CHECK(host->free_bytes() > 0);
  CHECK_THROWS_WITH(host->allocate(int64_t{1} << 50), contains("out of memory"));
}

TEST_CASE("a described device plans but does not open, and a bad name lists the good ones", "[device]") {
  const ResolvedDevice described({.name = "h100", .limits = {"grid_y=9"}});
  CHECK(described.description().limits.grid_y == 9);
  CHECK_THROWS_WITH(open_device({.name = "h100"}), contains("only describes"));
  CHECK_THROWS_WITH(open_device({.name = "gpu"}), contains("cuda:N") && contains("a100"));
  for (const char* name : {"cuda:", "cuda:-1", "cuda:x", "cuda:0.5", "cuda:99999999999"}) {
    CHECK_THROWS_WITH(open_device({.name = name}), contains("as in cuda:0"));
  }
  CHECK_THROWS_WITH(open_device({.name = "cuda:4000"}), contains("cuda:4000"));
}

}  // namespace gs::test
