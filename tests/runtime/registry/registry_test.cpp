#include "runtime/registry/registry.h"

#include "runtime/base/hash.h"
#include "tests/support/test.h"

namespace gs::test {
namespace {

CompiledKernel sample_compiled_kernel(const std::string& name) {
  const std::string cubin = "\177ELF" + name + std::string(5000, '\0');
  return {{.name = name,
           .family = "toy",
           .arch = "sm_90a",
           .knobs = {{"tileN", 8}, {"weights", "bf16"}},
           .variants = {{name + "_s2", {{"numStages", 2}}}, {name + "_s4", {{"numStages", 4}}}},
           .hash = content_hash(cubin),
           .argument_version = 3,
           .threads = 160,
           .registers = 72,
           .static_shared_bytes = 16,
           .supports_pdl = true},
          cubin};
}

std::string sample_registry() {
  return encode_registry(std::vector{sample_compiled_kernel("a"), sample_compiled_kernel("b")}, "test");
}

}  // namespace

TEST_CASE("a registry gives back what was put in, compressed") {
  const TempDir dir;
  const Registry registry = Registry::read(dir.write("k.registry", sample_registry()));
  CHECK(sample_registry().size() < 1000);
  REQUIRE(registry.kernels().size() == 2);
  std::vector<CompiledKernel> again;
  for (size_t i = 0; i < 2; ++i) {
    const std::vector<std::byte> cubin = registry.cubin(i);
    again.push_back({registry.kernels()[i], {reinterpret_cast<const char*>(cubin.data()), cubin.size()}});
  }
  CHECK(again[1].kernel.variants[1].launch_knobs.integer("numStages") == 4);
  CHECK(encode_registry(again, "test") == sample_registry());
}

TEST_CASE("a registry cut anywhere is refused as truncated") {
  const std::string bytes = sample_registry();
  CHECK_THROWS_WITH(Registry("", "k.registry"), contains("k.registry is empty"));
  for (size_t length = 1; length < bytes.size(); ++length)
    CHECK_THROWS_WITH(Registry(bytes.substr(0, length), "k.registry"), contains("k.registry is truncated"));
}

TEST_CASE("a registry with any byte changed or added is refused") {
  const std::string bytes = sample_registry();
  for (size_t at = 0; at < bytes.size(); ++at) {
    std::string altered = bytes;
    altered[at] ^= 4;
    CHECK_THROWS_WITH(Registry(altered, "k.registry"), contains("k.registry"));
  }
  CHECK_THROWS_WITH(Registry(bytes + "\n", "k.registry"), contains("altered"));
  CHECK_THROWS_WITH(Registry(std::string(bytes).replace(8, 1, "\2"), "k.registry"), contains("format 2"));
}

TEST_CASE("a Git LFS pointer is named as one") {
  const TempDir dir;
  const auto path = dir.write("k.registry", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n");
  CHECK_THROWS_WITH(Registry::read(path), contains("k.registry is a Git LFS pointer"));
}

TEST_CASE("a cubin is checked against its own hash") {
  CompiledKernel compiled = sample_compiled_kernel("a");
  compiled.cubin.back() = 1;
  const std::string bytes = encode_registry({&compiled, 1}, "test");
  CHECK_THROWS_WITH(Registry(bytes, "k.registry").cubin(0), contains("the cubin of a"));
  CHECK_THROWS_WITH(Registry(seal_registry(R"({"kernels": [{}]})", ""), "k.registry"), contains("damaged index"));
}

}  // namespace gs::test
