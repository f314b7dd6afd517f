#include "runtime/device/catalog.h"

#include "runtime/base/hash.h"
#include "runtime/base/text.h"
#include "runtime/registry/architecture.h"
#include "runtime/registry/kernel_family.h"
#include "runtime/registry/registry.h"
#include "tests/support/test.h"

namespace gs::test {
namespace {

// A copy of a built-in kernel whose cubin says which copy it is.
CompiledKernel relabelled_kernel(std::string_view family, const std::string& arch) {
  Kernel kernel = *Catalog(described_device("h100"), std::nullopt).find(family);
  const std::string cubin = "\177ELF" + arch;
  kernel.arch = arch;
  kernel.hash = content_hash(cubin);
  const std::string ptx = keeps_ptx(*find_architecture(arch)) ? "PTX " + arch + '\0' : "";
  kernel.ptx_hash = ptx.empty() ? "" : content_hash(ptx);
  return {kernel, cubin, ptx};
}

std::unique_ptr<Catalog> catalog_from(const std::vector<CompiledKernel>& kernels, int compute_capability,
                                      bool loads_only_ptx = false) {
  const TempDir dir;
  DeviceDescription device = described_device("h100");
  device.compute_capability = compute_capability;
  device.loads_only_ptx = loads_only_ptx;
  return std::make_unique<Catalog>(device, dir.write("user.registry", encode_registry(kernels, "test")));
}

}  // namespace

TEST_CASE("every described device gets the generic kernel, and the tensor-core ones of its generation") {
  for (const std::string& name : described_device_names()) {
    CAPTURE(name);
    const DeviceDescription device = described_device(name);
    const Catalog catalog(device, std::nullopt);
    REQUIRE(catalog.find("generic") != nullptr);
    CHECK(catalog.code(*catalog.find("generic")).size() > 1000);
    CHECK(catalog.of_family("gemm").empty() == (device.compute_capability != 90));
    CHECK(catalog.of_family("gemm_mma").empty() == (device.compute_capability == 90));
    CHECK(catalog.find("generic", {{"absent", 1}}) == nullptr);
  }
  CHECK(Catalog(DeviceDescription{}, std::nullopt).kernels().empty());
}

TEST_CASE("of a kernel's several builds the closest is taken") {
  const std::vector kernels = {relabelled_kernel("generic", "sm_86"), relabelled_kernel("generic", "sm_80"),
                               relabelled_kernel("generic", "sm_90"), relabelled_kernel("generic", "sm_90a")};
  const auto [device, arch] = GENERATE(table<int, std::string>({{80, "sm_80"}, {89, "sm_86"}, {90, "sm_90a"}}));
  const auto catalog = catalog_from(kernels, device);
  REQUIRE(catalog->of_family("generic").size() == 1);
  const std::vector<std::byte> cubin = catalog->code(*catalog->find("generic"));
  CHECK(std::string(reinterpret_cast<const char*>(cubin.data()), cubin.size()) == "\177ELF" + arch);
}

TEST_CASE("a GPU with no cubin of its own, or that stands in for an older one, gets the closest PTX") {
  const std::vector kernels = {relabelled_kernel("generic", "sm_80"), relabelled_kernel("generic", "sm_100"),
                               relabelled_kernel("generic", "sm_89")};
  const auto code_for = [&](int compute_capability, bool loads_only_ptx) {
    const auto catalog = catalog_from(kernels, compute_capability, loads_only_ptx);
    const Kernel& kernel = *catalog->find("generic");
    const std::vector<std::byte> bytes = catalog->code(kernel);
    const std::string code(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    CHECK(kernel.hash == content_hash(code));
    return code.substr(0, code.find('\0'));
  };
  CHECK(code_for(110, false) == "PTX sm_89");
  CHECK(code_for(103, false) == "\177ELFsm_100");
  CHECK(code_for(86, false) == "\177ELFsm_80");
  CHECK(code_for(86, true) == "PTX sm_80");
  CHECK(code_for(89, true) == "PTX sm_89");
}

TEST_CASE("a user's registry replaces the built-in kernels, except for support that it lacks") {
  const auto catalog = catalog_from({relabelled_kernel("gemv", "sm_90")}, 90);
  CHECK(catalog->warnings().empty());
  CHECK(catalog->of_family("gemv").size() == 1);
  CHECK(catalog->of_family("gemm").empty());
  CHECK(catalog->find("generic") != nullptr);
}

TEST_CASE("built-in kernels stand in for those of another release, with one warning") {
  std::vector<CompiledKernel> kernels(5, relabelled_kernel("gemv", "sm_90"));
  for (size_t i = 0; i < kernels.size(); ++i) kernels[i].kernel.name += "_mine" + std::to_string(i);
  kernels[0].kernel.argument_version += 1;
  kernels[1].kernel.family = "future";
  kernels[2].kernel.knobs.set("retired", 1);
  kernels[3].kernel.knobs.set("tileM", 0);
  const auto catalog = catalog_from(kernels, 90);
  const Catalog builtin(described_device("h100"), std::nullopt);
  CHECK(catalog->kernels().size() == builtin.kernels().size() + 1);
  CHECK(catalog->of_family("gemv").front().name == kernels[4].kernel.name);
  REQUIRE(catalog->warnings().size() == 1);
  CHECK_THAT(catalog->warnings()[0], contains("user.registry") && contains("4 of its 5") && contains("gemmsmith-gen") &&
                                         contains("of the arguments"));
}

}  // namespace gs::test
