#include "runtime/registry/knobs.h"

#include <set>

#include "runtime/hardware/device_description.h"
#include "runtime/registry/architecture.h"
#include "tests/support/test.h"

namespace gs::test {
namespace {

KernelFamily toy_family() {
  return {.name = "toy",
          .source = "toy.cu",
          .architectures = {"sm_90a"},
          .knobs =
              {{.key = "weights", .label = "", .choices = {"bf16", "fp8_block"}},
               {.key = "tileN", .label = "n", .default_value = 8, .min = 8, .max = 256, .step = 8},
               {.key = "swap", .label = "swap", .default_value = true},
               {.key = "numStages", .label = "s", .stage = KnobStage::kLaunch, .default_value = 2, .min = 1, .max = 8}},
          .validate = [](const Fields& knobs, const Architecture&) -> std::optional<KnobFault> {
            if (knobs.flag("swap") || knobs.integer("tileN") >= 64) return std::nullopt;
            return KnobFault{"tileN", "is too narrow"};
          },
          .footprint =
              [](const Fields& knobs, const Architecture&) {
                return Footprint{128, knobs.integer("numStages") * knobs.integer("tileN") * 227};
              }};
}

CheckedKnobs check_toy(const Fields& settings) {
  return check_knobs(toy_family(), *find_architecture("sm_90a"), settings);
}
std::string toy_faults(const Fields& settings) { return describe_faults(check_toy(settings).faults); }
std::string toy_name(const Fields& settings) { return name_from_knobs(toy_family(), check_toy(settings).knobs); }

}  // namespace

TEST_CASE("knobs get their defaults, in table order") {
  const CheckedKnobs checked = check_toy({{"numStages", 3}, {"weights", "bf16"}});
  CHECK(checked.faults.empty());
  CHECK(checked.knobs.describe() == "weights=bf16 tileN=8 swap=true numStages=3");
  CHECK(knobs_of_stage(toy_family(), checked.knobs, KnobStage::kLaunch).describe() == "numStages=3");
}

TEST_CASE("every bad knob is named with its value and rule") {
  CHECK(toy_faults({{"tileN", 12}, {"swap", 1}, {"numStages", "2"}}) ==
        "weights: is missing, but must be one of \"bf16\", \"fp8_block\"; "
        "tileN: is 12, but must be a multiple of 8 from 8 to 256; swap: is 1, but must be true or false; "
        "numStages: is \"2\", but must be a whole number from 1 to 8");
  CHECK(toy_faults({{"weights", "bf16"}, {"swap", false}}) == "tileN: is too narrow");
}

TEST_CASE("shared memory may be filled to the last byte") {
  CHECK(toy_faults({{"weights", "bf16"}, {"tileN", 256}, {"numStages", 4}}).empty());
  CHECK_THAT(toy_faults({{"weights", "bf16"}, {"tileN", 256}, {"numStages", 5}}),
             contains("tileN,numStages: [256, 5] needs 290560") && contains("232448"));
}

TEST_CASE("a name leaves out only what is at its default") {
  CHECK(toy_name({{"weights", "bf16"}}) == "toy_bf16");
  CHECK(toy_name({{"weights", "fp8_block"}, {"tileN", 64}, {"swap", false}, {"numStages", 4}}) ==
        "toy_fp8_block_n64_noSwap_s4");
}

TEST_CASE("knobs become macros") {
  CHECK(macro_definition("tileM", 128) == "GS_TILE_M=128");
  CHECK(macro_definition("weights", "fp8_block") == "GS_WEIGHTS=kFp8Block");
  CHECK(macro_definition("transposeMmaOutput", false) == "GS_TRANSPOSE_MMA_OUTPUT=0");
}

TEST_CASE("each family's table is well formed") {
  std::set<std::string_view> names;
  for (const KernelFamily& family : kernel_families()) {
    CAPTURE(family.name);
    CHECK(names.insert(family.name).second);
    CHECK(std::filesystem::exists(source_dir() / "kernels" / family.source));
    CHECK(family.footprint != nullptr);
    for (const std::string_view architecture : family.architectures) CHECK(find_architecture(architecture) != nullptr);
    for (const Knob& knob : family.knobs) {
      CAPTURE(knob.key);
      CHECK(find_knob(family, knob.key) == &knob);
      CHECK_FALSE(knob.meaning.empty());
    }
  }
}

TEST_CASE("a cubin fits the later minor versions of its generation") {
  const auto fit = [](std::string_view name, int device) { return architecture_fit(*find_architecture(name), device); };
  CHECK(fit("sm_80", 89) > 0);
  CHECK(fit("sm_86", 89) > fit("sm_80", 89));
  CHECK(fit("sm_90a", 90) > fit("sm_90", 90));
  CHECK(fit("sm_100", 103) > 0);
  CHECK(fit("sm_86", 80) == 0);
  CHECK(fit("sm_80", 90) == 0);
  CHECK(fit("sm_90a", 100) == 0);
  CHECK(fit("sm_100", 120) == 0);
  CHECK(fit("sm_80", 0) == 0);
}

TEST_CASE("devices are described") {
  const DeviceDescription h100 = described_device("h100");
  CHECK(h100.sm_count == 132);
  CHECK(h100.limits.shared_bytes == 232448);
  CHECK(h100.usable_bytes_per_us == 3.1e6);
  CHECK(h100.flops_per_us == 8e8);
  for (const std::string& name : described_device_names())
    CHECK(described_device(name).usable_bytes_per_us < described_device(name).peak_bytes_per_us);
  CHECK_THROWS_WITH(described_device("h101"), contains("h101") && contains("a10, a100, b200, h100"));
}

TEST_CASE("a limit can be lowered but not raised") {
  Limits limits;
  lower_limit(limits, "grid_y=70000");
  lower_limit(limits, "workspace_bytes=0");
  CHECK(limits.grid_y == 65535);
  CHECK(limits.workspace_bytes == 0);
  CHECK_FALSE(limits.launch_limit_lowered);
  lower_limit(limits, "grid_y=100");
  CHECK(limits.grid_y == 100);
  CHECK(limits.launch_limit_lowered);
  for (const char* bad : {"grid_x=-1", "grid_x=1.5", "grid_x=", "grid_x=9223372036854775808"})
    CHECK_THROWS_WITH(lower_limit(limits, bad), contains("whole number"));
  for (const char* bad : {"grid_w=1", "grid_x", ""})
    CHECK_THROWS_WITH(lower_limit(limits, bad), contains("threads_per_launch"));
}

}  // namespace gs::test
