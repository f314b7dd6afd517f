#include "runtime/base/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <future>

#include "runtime/base/files.h"
#include "tests/support/test.h"

namespace gs::test {
namespace {

bool is_free(const std::filesystem::path& lock) {
  const int descriptor = open(lock.c_str(), O_RDONLY);
  const bool taken = flock(descriptor, LOCK_EX | LOCK_NB) == 0;
  close(descriptor);
  return taken;
}

}  // namespace

TEST_CASE("a file lock makes its holders take turns") {
  const TempDir dir;
  const auto counter = dir.write("counter", "0");
  const auto count_up = [&] {
    for (int i = 0; i < 10; ++i) {
      const FileLock lock(dir / "lock", counter);
      write_file_atomically(counter, std::to_string(std::stoi(read_file(counter, 100)) + 1));
    }
  };
  std::vector<std::future<void>> threads(4);
  for (auto& thread : threads) thread = std::async(std::launch::async, count_up);
  for (auto& thread : threads) thread.get();
  CHECK(read_file(counter, 100) == "40");
}

TEST_CASE("a forked child does not keep a lock, whether its holder releases it or dies") {
  const bool releases = GENERATE(true, false);
  const TempDir dir;
  std::array<int, 2> child_id = {};
  REQUIRE(pipe(child_id.data()) == 0);
  const pid_t holder = fork();
  if (holder == 0) {
    auto lock = std::make_unique<FileLock>(dir / "lock", dir / "file");
    if (fork() == 0) {
      const pid_t self = getpid();
      if (write(child_id[1], &self, sizeof self) > 0) sleep(60);
      _exit(0);
    }
    const bool was_held = !is_free(dir / "lock");
    if (releases) lock.reset();
    _exit(was_held ? 0 : 1);
  }
  pid_t child = 0;
  REQUIRE(read(child_id[0], &child, sizeof child) == sizeof child);
  int status = -1;
  waitpid(holder, &status, 0);
  CHECK(status == 0);
  CHECK(is_free(dir / "lock"));
  kill(child, SIGKILL);
  for (const int end : child_id) close(end);
}

TEST_CASE("a link in a lock's place changes no other file") {
  namespace fs = std::filesystem;
  const TempDir dir;
  const auto other = dir.write("other", "");
  fs::permissions(other, fs::perms::owner_read);
  fs::create_symlink(other, dir / "soft");
  fs::create_hard_link(other, dir / "hard");
  const auto guarded = dir.write("file", "");
  CHECK_THROWS_WITH(FileLock(dir / "soft", guarded), contains("cannot lock"));
  CHECK_NOTHROW(FileLock(dir / "hard", guarded));
  CHECK(fs::status(other).permissions() == fs::perms::owner_read);
}

}  // namespace gs::test
