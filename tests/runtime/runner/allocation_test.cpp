// Counts this thread's allocations by replacing operator new, which a sanitizer wants for itself.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define GS_SANITIZER_OWNS_NEW
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define GS_SANITIZER_OWNS_NEW
#endif
#endif

#ifndef GS_SANITIZER_OWNS_NEW

#include <cstdlib>
#include <new>

#include "tests/runtime/runner/scripted.h"
#include "tests/support/serving.h"
#include "tests/support/test.h"

namespace {
thread_local int64_t allocations_so_far = 0;
}  // namespace

[[gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations_so_far;
  if (void* memory = std::malloc(bytes == 0 ? 1 : bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace gs::test {

TEST_CASE("run allocates nothing, even to report a miss and a fallback", "[runner]") {
  ScriptedRunner scripted;
  int reports = 0;
  scripted.settings.log = [](void* count, gemmsmith_log_level, const char*) { ++*static_cast<int*>(count); };
  scripted.settings.log_context = &reports;
  const int64_t at_start = allocations_so_far;
  const auto op = scripted.prepare(64);
  const int64_t before = allocations_so_far;
  const ScriptedOperands unaligned = {.aligned = false};
  op->run(33, &unaligned, {}, nullptr);
  const int64_t after = allocations_so_far;
  CHECK(before > at_start);
  CHECK(after == before);
  CHECK(reports == 2);
}

TEST_CASE("no operation allocates in run", "[runner]") {
  for (const Fields& fields : one_of_each_operation()) {
    INFO(fields.describe());
    const Served served(runner_on(has_gpu() ? "cuda:0" : "host"), fields, 5);
    const int64_t before = allocations_so_far;
    served.run();
    const int64_t after = allocations_so_far;
    CHECK(after == before);
  }
}

}  // namespace gs::test

#endif
