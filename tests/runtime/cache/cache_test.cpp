#include <grp.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <fstream>
#include <random>

#include "runtime/base/files.h"
#include "runtime/cache/cache_file.h"
#include "runtime/cache/cache_text.h"
#include "runtime/cache/misses.h"
#include "tests/support/test.h"

namespace gs::test {
namespace {

CacheKey key_of_width(int64_t n) { return {"GPU", 132, {{"op", "gemm"}, {"n", n}}}; }

CachedProblem tuned_problem(int64_t n, CacheEntry entry = {.bucket = {1, 16}, .tactic = "a"}) {
  return {.key = key_of_width(n), .fields = key_of_width(n).problem, .entries = {std::move(entry)}};
}

std::string advised_tactic(const Cache& cache, int64_t m) {
  const CacheAdvice advice = cache.advise(key_of_width(1), m);
  if (advice.pin != nullptr) return advice.pin->tactic;
  return advice.entries.empty() ? "" : advice.entries.front()->tactic;
}

// Large enough for saves to go to the journal.
void fill_cache(const std::filesystem::path& path) {
  edit_cache(path, [](Cache& cache) {
    for (int64_t n = 1; n <= 500; ++n) cache.merge(tuned_problem(-n));
  });
}

// The first save goes to the file, and the second, of the problem `n`, to the journal.
void tune_until_killed(const std::filesystem::path& path, const std::string& winner, int64_t n = 1) {
  CacheWriter writer(path);
  writer.save(tuned_problem(0));
  writer.save(tuned_problem(n, {.bucket = {1, 16}, .tactic = winner}));
}

using Access = std::array<unsigned, 3>;  // owner, group, mode

Access access_of(const std::filesystem::path& path) {
  struct stat status {};
  REQUIRE(stat(path.c_str(), &status) == 0);
  return {status.st_uid, status.st_gid, status.st_mode & ACCESSPERMS};
}

[[noreturn]] void save_and_count(const std::filesystem::path& path, int64_t first, int64_t count,
                                 std::atomic<int64_t>& saved) {
  try {
    CacheWriter writer(path);
    for (; saved < count; ++saved) writer.save(tuned_problem(first + saved));
    writer.finish();
  } catch (...) {
    _exit(1);
  }
  _exit(0);
}

}  // namespace

TEST_CASE("the entry timed nearest above M is advised, unless a pin, a ban or a later failure says otherwise") {
  Cache cache;
  cache.merge(tuned_problem(1, {.bucket = {1, 64}, .tactic = "wide", .tuned_at = 1}));
  cache.merge(tuned_problem(1, {.bucket = {2, 16}, .tactic = "narrow", .tuned_at = 2}));
  CHECK(advised_tactic(cache, 1) == "wide");
  CHECK(advised_tactic(cache, 16) == "narrow");
  CHECK(advised_tactic(cache, 17) == "wide");
  CHECK(advised_tactic(cache, 65).empty());
  CHECK(cache.advise({"GPU", 114, key_of_width(1).problem}, 1).entries.empty());

  cache.merge({.key = key_of_width(1), .fields = {}, .pins = {{"pinned", {8, 9}}}});
  CHECK(advised_tactic(cache, 8) == "pinned");
  cache.ban_everywhere({"pinned", {9, 9}});
  CHECK(advised_tactic(cache, 9) == "narrow");
  CHECK(cache.ranges(key_of_width(1), 20) == std::vector<Bucket>{{1, 1}, {2, 7}, {8, 8}, {9, 9}, {10, 16}, {17, 20}});

  cache.merge(tuned_problem(1, {.bucket = {33, 48}, .tuned_at = 3, .failures = {{"wide", "wrong result"}}}));
  CHECK(advised_tactic(cache, 32) == "wide");
  CHECK(advised_tactic(cache, 33).empty());
}

TEST_CASE("merging gives the same text in any order, and that text reads back unchanged") {
  std::mt19937 random(7);
  const auto pick = [&](int64_t count) { return static_cast<int64_t>(random() % count); };
  for (int round = 0; round < 50; ++round) {
    std::vector<CachedProblem> parts;
    for (int i = 0; i < 12; ++i) {
      const int64_t m_min = 1 + pick(3);
      parts.push_back(tuned_problem(pick(2), {.bucket = {m_min, m_min + pick(3)},
                                              .tactic = std::string(pick(3), 'a'),
                                              .time_us = 0.5 * static_cast<double>(pick(3)),
                                              .tuned_at = pick(4)}));
    }
    std::array<Cache, 2> caches;
    for (Cache& cache : caches) {
      std::shuffle(parts.begin(), parts.end(), random);
      for (const CachedProblem& part : parts) cache.merge(part);
    }
    const std::string text = cache_text(caches[0]);
    REQUIRE(text == cache_text(caches[1]));
    REQUIRE(text == cache_text(parse_cache(text, "cache")));
  }
}

TEST_CASE("a large cache takes results through a journal, of which a torn last line is ignored") {
  const TempDir dir;
  fill_cache(dir / "cache");
  CacheWriter writer(dir / "cache");
  writer.save(tuned_problem(0));
  const std::string before = read_file(dir / "cache", kMebibyte);
  writer.save(tuned_problem(1));
  CHECK(read_file(dir / "cache", kMebibyte) == before);
  std::ofstream(dir / "cache.journal", std::ios::app) << R"({"format": "gemmsm)";
  CHECK(load_cache(dir / "cache").entry_count() == 502);
  writer.save(tuned_problem(2));
  writer.save(tuned_problem(3));
  writer.finish();
  CHECK(!std::filesystem::exists(dir / "cache.journal"));
  CHECK(load_cache(dir / "cache").entry_count() == 504);
  CHECK(load_cache(dir / "cache").journal_id().empty());
}

TEST_CASE("the journal of a killed tuning goes with its cache, and overrides no copy from before it") {
  const TempDir dir;
  std::vector<std::string> warnings;
  const auto load = [&](const char* name) {
    return load_cache(dir / name, [&](auto text) { warnings.emplace_back(text); });
  };
  fill_cache(dir / "cache");
  edit_cache(dir / "cache", [](Cache& cache) { cache.merge(tuned_problem(1, {.bucket = {1, 16}, .tactic = "good"})); });
  if (GENERATE(false, true)) tune_until_killed(dir / "cache", "good");
  const std::string backup = read_file(dir / "cache", kMebibyte);
  tune_until_killed(dir / "cache", "retuned");
  CHECK(advised_tactic(load("cache"), 1) == "retuned");

  std::filesystem::copy(dir / "cache", dir / "copy");
  CHECK(advised_tactic(load("copy"), 1) == "good");
  std::filesystem::copy(dir / "cache.journal", dir / "copy.journal");
  CHECK(advised_tactic(load("copy"), 1) == "retuned");
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], contains("missing without") && contains("copy.journal"));

  dir.write("cache", backup);
  CHECK(advised_tactic(load("cache"), 1) == "good");
  REQUIRE(warnings.size() == 2);
  CHECK_THAT(warnings[1], contains("cache.journal is ignored"));
  tune_until_killed(dir / "cache", "again", 2);
  CHECK(advised_tactic(load("cache"), 1) == "good");
  CHECK(warnings.size() == 2);
  CHECK_THAT(read_file(dir / "cache.journal.old", kMebibyte), contains("retuned"));
}

TEST_CASE("a cache that is replaced during a tuning gets the later results, and none of the earlier") {
  const TempDir dir;
  fill_cache(dir / "cache");
  const std::string backup = read_file(dir / "cache", kMebibyte);
  CacheWriter writer(dir / "cache");
  for (const int64_t n : {1, 2}) writer.save(tuned_problem(n));
  dir.write("cache", backup);
  for (const int64_t n : {3, 4}) writer.save(tuned_problem(n));
  const Cache cache = load_cache(dir / "cache");
  for (const int64_t n : {1, 2, 3, 4}) CHECK((cache.find(key_of_width(n)) != nullptr) == (n > 2));
}

TEST_CASE("a cache keeps its owner, group and mode, and its journal and lock have them too") {
  const TempDir dir;
  fill_cache(dir / "cache");
  const mode_t mode = GENERATE(0600, 0640, 0664);
  const mode_t usual_mask = umask(GENERATE(0, 077));
  if (geteuid() == 0) REQUIRE(chown((dir / "cache").c_str(), 4242, 4343) == 0);
  chmod((dir / "cache").c_str(), mode);
  const auto wanted = access_of(dir / "cache");
  tune_until_killed(dir / "cache", "a");
  umask(usual_mask);
  for (const char* name : {"cache", "cache.journal", "cache.lock"}) CHECK(access_of(dir / name) == wanted);
}

TEST_CASE("another user's save keeps a cache's group, or gives that group's rights to no other") {
  GS_SKIP_UNLESS(geteuid() == 0, "only root can act as other users");
  const bool is_member = GENERATE(true, false);
  const TempDir dir;
  edit_cache(dir / "cache", [](Cache& /*cache*/) {});
  std::filesystem::permissions(dir.path(), std::filesystem::perms::all);
  REQUIRE(chown((dir / "cache").c_str(), is_member ? 1 : 4242, 4343) == 0);
  chmod((dir / "cache").c_str(), 0660);
  const pid_t writer = fork();
  if (writer == 0) {
    const gid_t group = 4343;
    if (setgroups(is_member ? 1 : 0, &group) != 0 || setgid(100) != 0 || setuid(4242) != 0) _exit(2);
    std::atomic<int64_t> saved = 0;
    save_and_count(dir / "cache", 1, 1, saved);
  }
  int status = -1;
  waitpid(writer, &status, 0);
  CHECK(status == 0);
  CHECK(access_of(dir / "cache") == (is_member ? Access{4242, 4343, 0660} : Access{4242, 100, 0600}));
}

TEST_CASE("eight writers, half of them killed while saving, leave every finished entry") {
  constexpr int kWriters = 8;
  constexpr int64_t kSaves = 12;
  constexpr int64_t kEndless = 1'000'000;
  const TempDir dir;
  if (GENERATE(false, true)) fill_cache(dir / "cache");
  using Counts = std::array<std::atomic<int64_t>, kWriters>;
  void* shared = mmap(nullptr, sizeof(Counts), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  REQUIRE(shared != MAP_FAILED);
  Counts& saved = *new (shared) Counts{};

  // The odd ones do nothing but save until they are killed.
  std::array<pid_t, kWriters> writers{};
  for (int i = 0; i < kWriters; ++i) {
    writers[i] = fork();
    if (writers[i] == 0) save_and_count(dir / "cache", i * kEndless, i % 2 == 0 ? kSaves : kEndless, saved[i]);
    REQUIRE(writers[i] > 0);
  }
  for (int i = 1; i < kWriters; i += 2) {
    for (int waited_ms = 0; saved[i] < i && waited_ms < 60'000; ++waited_ms) usleep(1000);
    kill(writers[i], SIGKILL);
    CHECK_NOTHROW(load_cache(dir / "cache"));
  }
  for (int i = 0; i < kWriters; ++i) {
    int status = -1;
    waitpid(writers[i], &status, 0);
    CHECK(status == (i % 2 == 0 ? 0 : SIGKILL));
  }

  const Cache cache = load_cache(dir / "cache");
  for (int i = 0; i < kWriters; ++i) {
    int64_t found = 0;
    while (cache.find(key_of_width(i * kEndless + found)) != nullptr) ++found;
    CHECK(saved[i] >= (i % 2 == 0 ? kSaves : i));
    CHECK(found >= saved[i]);
  }
  munmap(shared, sizeof(Counts));
}

TEST_CASE("misses merge, and never replace another file") {
  const TempDir dir;
  const Fields problem = key_of_width(8).problem;
  record_misses(dir / "misses", std::array{Miss{problem, {4, 128}}});
  record_misses(dir / "misses", std::array{Miss{problem, {4, 1}}});
  CHECK_THAT(read_file(dir / "misses", kMebibyte), contains(R"({"op": "gemm", "n": 8, "m": [1, 4, 128]})"));
  const auto other = dir.write("other", R"({"problems": []})");
  CHECK_THROWS_WITH(record_misses(other, std::array{Miss{problem, {1}}}), contains("left as it is"));
  CHECK(read_file(other, kMebibyte) == R"({"problems": []})");
}

}  // namespace gs::test
