#include "runtime/base/files.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/xattr.h>

#include <array>

#include "runtime/base/hash.h"
#include "tests/support/test.h"

namespace gs::test {
namespace {

constexpr const char* kAccessAcl = "system.posix_acl_access";

std::string acl_that_lets_read(uint32_t user) {
  constexpr auto kNoId = static_cast<uint32_t>(ACL_UNDEFINED_ID);
  const struct {
    posix_acl_xattr_header header;
    std::array<posix_acl_xattr_entry, 5> entries;
  } acl = {{POSIX_ACL_XATTR_VERSION},
           {{{ACL_USER_OBJ, ACL_READ | ACL_WRITE, kNoId},
             {ACL_USER, ACL_READ, user},
             {ACL_GROUP_OBJ, 0, kNoId},
             {ACL_MASK, ACL_READ, kNoId},
             {ACL_OTHER, 0, kNoId}}}};
  return {reinterpret_cast<const char*>(&acl), sizeof acl};
}

}  // namespace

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

TEST_CASE("an atomic write keeps the ACL, and takes none from the folder") {
  const TempDir dir;
  const auto shared = dir.write("shared", "old");
  const auto closed = dir.write("closed", "old");
  const std::string acl = acl_that_lets_read(4242);
  GS_SKIP_UNLESS(setxattr(shared.c_str(), kAccessAcl, acl.data(), acl.size(), 0) == 0, "the file system has no ACLs");
  REQUIRE(setxattr(dir.path().c_str(), "system.posix_acl_default", acl.data(), acl.size(), 0) == 0);
  for (const auto& path : {shared, closed}) write_file_atomically(path, "new");
  std::string kept(acl.size(), '\0');
  CHECK(getxattr(shared.c_str(), kAccessAcl, kept.data(), kept.size()) == std::ssize(acl));
  CHECK(kept == acl);
  CHECK(getxattr(closed.c_str(), kAccessAcl, nullptr, 0) < 0);
}

TEST_CASE("the content hash is XXH3-128") { CHECK(content_hash("") == "99aa06d3014798d86001c324468d497f"); }

}  // namespace gs::test
