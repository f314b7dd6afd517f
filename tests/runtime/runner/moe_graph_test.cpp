#include "runtime/ops/moe/spec/operands.h"
#include "tests/support/serving.h"

namespace gs::test {

TEST_CASE("a captured MoE layer follows a changed routing, and 100 replays give the same bits", "[runner][gpu]") {
  GS_REQUIRE_GPU();
  constexpr int64_t kTopK = 4;
  constexpr int64_t kHidden = 512;
  const std::string weights = GENERATE("bf16", "fp8_block", "nvfp4");
  const int64_t m = GENERATE(1, 40, 1500);
  CAPTURE(weights, m);
  RunnerSettings settings;
  settings.strict = true;
  const Served served(
      runner_on("cuda:0", settings),
      fields_of("op=moe experts=32 top_k=4 hidden=512 intermediate=384 constant_weights=true weights=" + weights), m);
  Device& device = served.prepared().device();
  const auto& operands = *static_cast<const MoeOperands*>(served.operands());
  auto* ids = const_cast<int32_t*>(operands.slots.ids);
  const int64_t id_bytes = m * kTopK * 4;
  const Memory wanted_ids = device.allocate(id_bytes);
  device.copy(wanted_ids.get(), ids, id_bytes, served.stream());

  // Captured with every token on expert 0, which is not what the reference has.
  device.fill(ids, 0, id_bytes, served.stream());
  const auto replay = captured(device, served.stream(), [&] { served.run(); });
  replay();
  CHECK_THAT(served.mismatch(), contains("outputs are wrong") && !contains("unwritten"));

  device.copy(ids, wanted_ids.get(), id_bytes, served.stream());
  const auto replayed_bits = [&] {
    std::vector<uint16_t> bits(m * kHidden);
    served.poison();
    replay();
    device.download(bits.data(), operands.out, m * kHidden * 2, served.stream());
    return bits;
  };
  const std::vector<uint16_t> first = replayed_bits();
  CHECK_THAT(served.mismatch(), is_nothing());
  int same = 0;
  for (int i = 0; i < 100; ++i) same += replayed_bits() == first ? 1 : 0;
  CHECK(same == 100);
}

}  // namespace gs::test
