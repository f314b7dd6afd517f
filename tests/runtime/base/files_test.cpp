#include "runtime/base/files.h"

#include <future>

#include "runtime/base/hash.h"
#include "tests/support/test.h"

namespace gs::test {

TEST_CASE("a file is read whole, or refused by name") {
  const TempDir dir;
  const std::string contents = std::string(40000, 'x') + '\0' + "end";
  const auto path = dir.write("data.bin", contents);
  CHECK(read_file(path, std::ssize(contents)) == contents);
  CHECK_THROWS_WITH(read_file(path, std::ssize(contents) - 1), contains("data.bin") && contains("limit of 40003"));
  CHECK_THROWS_WITH(read_file("/dev/zero", 1000), contains("limit of 1000"));
  CHECK_THROWS_WITH(read_file(dir / "absent", 10), contains("absent") && contains("No such file"));
  CHECK_THROWS_WITH(read_file(dir.path(), kMebibyte), contains("Is a directory"));
}

TEST_CASE("an atomic write keeps links and permissions, and leaves nothing behind") {
  namespace fs = std::filesystem;
  const TempDir dir;
  fs::create_symlink("real", dir / "link");
  write_file_atomically(dir / "link", "first");
  fs::permissions(dir / "real", fs::perms::owner_read | fs::perms::owner_write);
  write_file_atomically(dir / "link", "second");
  CHECK(fs::is_symlink(dir / "link"));
  CHECK(read_file(dir / "real", 100) == "second");
  CHECK(fs::status(dir / "real").permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(std::distance(fs::directory_iterator(dir.path()), {}) == 2);
  CHECK_THROWS_WITH(write_file_atomically(dir / "absent/file", ""),
                    contains("cannot write") && contains("absent/file"));
}

TEST_CASE("a file lock makes its holders take turns") {
  const TempDir dir;
  const auto counter = dir.write("counter", "0");
  const auto count_up = [&] {
    for (int i = 0; i < 10; ++i) {
      const FileLock lock(dir / "lock");
      write_file_atomically(counter, std::to_string(std::stoi(read_file(counter, 100)) + 1));
    }
  };
  std::vector<std::future<void>> threads(4);
  for (auto& thread : threads) thread = std::async(std::launch::async, count_up);
  for (auto& thread : threads) thread.get();
  CHECK(read_file(counter, 100) == "40");
}

TEST_CASE("the content hash is XXH3-128") { CHECK(content_hash("") == "99aa06d3014798d86001c324468d497f"); }

}  // namespace gs::test
