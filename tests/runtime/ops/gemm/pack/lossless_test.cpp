// BF16 in 12 bits: every bit comes back, from unpacking and from each kernel.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "runtime/base/hash.h"
#include "tests/runtime/ops/gemm/pack/weights.h"
#include "tests/support/rig.h"
#include "tests/support/serving.h"

namespace gs::test {
namespace {

constexpr uint16_t kBf16One = 0x3F80;
constexpr uint16_t kUnwritten = 0xFFFF;

api::Gemm lossless(int64_t n, int64_t k) { return {.n = n, .k = k, .layout = api::Layout::packed, .max_m = 1}; }

std::string bit_difference(const Bits& got, const Bits& wanted) {
  const auto [ours, theirs] = std::ranges::mismatch(got, wanted);
  if (theirs == wanted.end()) return "equal";
  return fmt::format("weight {} is {:#06x}, not {:#06x}", theirs - wanted.begin(), *ours, *theirs);
}

// One problem's packed buffer.
struct Packed {
  Rig& rig;
  api::Gemm problem;
  api::GemmOp op = rig.runner().prepare(problem);
  std::byte* data = rig.filled(op.packed_bytes());

  void pack(const Bits& weights) const { op.pack({.codes = rig.put(weights)}, data); }
  Bytes bytes() const { return rig.get<uint8_t>(data, op.packed_bytes()); }

  Bits unpack() const {
    const auto count = static_cast<size_t>(problem.batch * problem.n * problem.k);
    std::byte* weights = rig.filled(2 * count);
    op.unpack(data, {.weights = weights});
    return rig.get<uint16_t>(weights, count);
  }

  uint32_t flags_from(const Bits& weights) const {
    auto* status = rig.put(std::vector<uint32_t>{0});
    op.pack({.codes = rig.put(weights), .status = status}, data);
    return rig.get<uint32_t>(status, 1)[0];
  }
};

// Layout 1 as docs/lossless.md gives it, for an ungated matrix. It shares nothing with the codec.
class DocumentedReader {
 public:
  DocumentedReader(Bytes bytes, int64_t n, int64_t k)
      : bytes_(std::move(bytes)), k_blocks_((k + 63) / 64), blocks_((n + 63) / 64 * k_blocks_) {}

  uint16_t at(int64_t row, int64_t k) const {
    const int64_t block = 6272 * (row / 64 * k_blocks_ + k / 64);
    const int64_t strip = row % 64 / 16;
    const int64_t lane = row % 8 * 4 + k % 8 / 2;
    const int64_t step = k % 64 / 16;
    const int64_t pair = k % 16 / 8 * 2 + row % 16 / 8;
    const auto plane = [&](int64_t index) { return word(block + 2048 * index + 16 * (32 * strip + lane) + 4 * step); };
    const auto patch = [&](int64_t index) {
      const int64_t start = block + 6144 + 32 * strip + 4 * index;
      return bytes_.at(start + 1) + 256 * bytes_.at(start + 3);
    };
    const uint32_t codes =
        pair < 3 ? plane(pair)
                 : (plane(0) >> 4 & 0x07800780) | (plane(1) >> 8 & 0x00780078) | (std::rotr(plane(2), 12) & 0x80078007);
    const uint32_t code = codes >> (k % 2 * 16) & 0x87FF;
    if (patch(0) >= 0x8000) {
      const int64_t slot = 6272 * blocks_ + 512 * (int64_t{patch(0) - 0x8000} * 65536 + patch(1));
      return code | (std::rotl(word(slot + 16 * lane + 4 * step), static_cast<int>(4 * pair)) >> (k % 2 * 16) & 0x7800);
    }
    const int byte = bytes_.at(block + 6144 + 32 * strip + 4 * (row % 8) + 2 * (pair % 2));
    uint32_t weight =
        std::bit_cast<uint32_t>(std::ldexp(std::bit_cast<float>(code << 16), byte % 128 + byte / 128 * 112));
    for (int index = 0; index < 8; ++index) {
      if (patch(index) / 32 == 32 * lane + 8 * step + 2 * pair + k % 2) weight ^= (patch(index) % 32U) << 26;
    }
    return weight >> 16;
  }

 private:
  uint32_t word(int64_t offset) const {
    uint32_t value = 0;
    std::memcpy(&value, &bytes_.at(offset), sizeof value);
    return value;
  }

  Bytes bytes_;
  int64_t k_blocks_;
  int64_t blocks_;
};

// 256 rows of each kind.
Bits every_kind(int64_t k) {
  WeightMaker maker(1);
  Bits all;
  for (const Kind kind : kKinds) {
    const Bits part = maker.make(kind, 256, k);
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

constexpr int64_t kRowsOfEveryKind = 256 * std::ssize(kKinds);

}  // namespace

GS_TEST_ON_BOTH_DEVICES(lossless_round_trip, "packing BF16 and unpacking it gives every bit back", "[lossless]") {
  Rig rig(device);
  for (uint32_t seed = 0; seed < 70; ++seed) {
    WeightMaker maker(seed);
    api::Gemm problem = lossless(1 + maker.below(300), seed % 3 == 0 ? 64 * maker.below(8) : 1 + maker.below(500));
    problem.batch = 1 + seed % 2;
    if (seed % 5 < 3 && problem.n % 2 == 0) {
      problem.nonlinearity = api::Nonlinearity::swiglu;
      problem.gate_order = static_cast<api::GateOrder>(seed % 5);
    }
    INFO("seed " << seed << ": " << problem.n << " x " << problem.k);
    const Bits weights = maker.make(kKinds[seed % kKinds.size()], problem.batch * problem.n, problem.k);
    const Packed packed = {rig, problem};
    packed.pack(weights);
    CHECK(bit_difference(packed.unpack(), weights) == "equal");
  }
}

GS_TEST_ON_EVERY_FAMILY(lossless_any_value, "any finite BF16 survives among neighbours of any size", "[lossless]") {
  Rig rig(device);
  constexpr int64_t kRows = 2 * int64_t{0x7F80};
  const Packed packed = {rig, lossless(kRows, 128)};
  WeightMaker maker(0);
  Bits weights;
  for (int64_t row = 0; row < kRows; ++row) {
    const size_t start = weights.size();
    weights.resize(start + 128, maker.any_finite());
    weights[start + row % 2 * 64 + maker.below(64)] = row / 2 | row % 2 << 15;
  }
  packed.pack(weights);
  CHECK(bit_difference(packed.unpack(), weights) == "equal");
}

GS_TEST_ON_EVERY_FAMILY(lossless_stored, "layout 1 of packed BF16 has the bytes that users stored", "[lossless]") {
  constexpr int64_t kK = 200;
  Rig rig(device);
  const Bits weights = every_kind(kK);
  const Packed packed = {rig, lossless(kRowsOfEveryKind, kK)};
  packed.pack(weights);
  const Bytes bytes = packed.bytes();
  CHECK(gemmsmith_lossless_layout_version() == 1);
  CHECK(content_hash(std::string(bytes.begin(), bytes.end())) == "e8e1ca1b1d6256692dbacc88b1d37fee");

  const DocumentedReader reader(bytes, kRowsOfEveryKind, kK);
  Bits read;
  for (int64_t at = 0; at < std::ssize(weights); ++at) read.push_back(reader.at(at / kK, at % kK));
  CHECK(bit_difference(read, weights) == "equal");
}

GS_TEST_ON_EVERY_FAMILY(lossless_identity, "every tactic multiplies the identity into the BF16 weights", "[lossless]") {
  constexpr int64_t kK = 840;
  Rig rig(device);
  const Bits weights = every_kind(kK);
  api::Gemm problem = lossless(kRowsOfEveryKind, kK);
  const std::byte* packed = rig.packed(problem, {.codes = rig.put(weights)});
  // Narrow tiles take up to 64 tokens, so the ends of K get calls of their own.
  for (const auto& [first, m] : {std::pair<int64_t, int64_t>{0, 64}, {kK - 64, 64}, {0, kK}}) {
    Bits identity(m * kK);
    Bits wanted;
    for (int64_t token = 0; token < m; ++token) {
      identity[token * kK + first + token] = kBf16One;
      for (int64_t row = 0; row < problem.n; ++row) {
        const uint16_t weight = weights[row * kK + first + token];
        wanted.push_back(weight == 0x8000 ? 0 : weight);  // a sum that starts at +0 cannot end at -0
      }
    }
    const api::GemmArgs args = {
        .m = m, .x = rig.put(identity), .weights = packed, .out = rig.filled(2 * wanted.size())};
    rig.for_each_tactic(problem, args, [&](const Rig::Run& run) {
      rig.device().fill(args.out, 0xFF, 2 * std::ssize(wanted), nullptr);
      run(0xFF);
      const Bits got = rig.get<uint16_t>(args.out, wanted.size());
      if (std::memcmp(got.data(), wanted.data(), 2 * got.size()) != 0) FAIL_CHECK(bit_difference(got, wanted));
    });
  }
}

GS_TEST_ON_BOTH_DEVICES(lossless_refusal, "BF16 that cannot be packed is reported, and replaces nothing",
                        "[lossless]") {
  Rig rig(device);
  const Packed packed = {rig, lossless(320, 640)};  // 200 strips, so 10 slots
  WeightMaker maker(2);
  const Bits good = maker.make(Kind::kNormal, 320, 640);
  const auto with_noisy_strips = [&](int64_t strips) {
    Bits noisy = good;
    for (int64_t at = 0; at < 64 * strips; ++at) noisy[at / 64 * 16 * 640 + at % 64] = maker.any_finite();
    return noisy;
  };
  const Bits full = with_noisy_strips(10);
  CHECK(packed.flags_from(full) == 0);
  CHECK(packed.flags_from(with_noisy_strips(11)) == GEMMSMITH_FLAG_WEIGHT_RANGE);
  Bits random_bits = good;
  std::ranges::generate(random_bits, [&] { return maker.any_finite(); });
  CHECK_THROWS_WITH(packed.pack(random_bits), contains("too many exponents") && contains("more than 10 "));
  for (const uint16_t special : {0x7F80, 0xFF80, 0x7FC0, 0xFFFF}) {
    Bits bad = good;
    bad[maker.below(bad.size())] = special;
    CHECK(packed.flags_from(bad) == GEMMSMITH_FLAG_NOT_FINITE);
    CHECK_THROWS_WITH(packed.pack(bad), contains("NaN or infinite"));
  }
  CHECK(bit_difference(packed.unpack(), full) == "equal");
}

GS_TEST_ON_BOTH_DEVICES(lossless_strides, "packed BF16 comes from and goes to any stride", "[lossless]") {
  constexpr int64_t kStride = 131;
  constexpr int64_t kBatchStride = 20 * kStride + 2;
  Rig rig(device);
  api::Gemm problem = lossless(20, 128);
  problem.batch = 2;
  const Bits dense = WeightMaker(3).make(Kind::kOutliers, 40, 128);
  Bits strided(1 + 2 * kBatchStride, kUnwritten);
  for (int64_t at = 0; at < std::ssize(dense); ++at) {
    strided[1 + at / 128 / 20 * kBatchStride + at / 128 % 20 * kStride + at % 128] = dense[at];
  }
  const Packed packed = {rig, problem};
  packed.op.pack({.codes = rig.put(strided) + 1, .code_stride = kStride, .code_batch_stride = kBatchStride},
                 packed.data);
  CHECK(bit_difference(packed.unpack(), dense) == "equal");
  uint16_t* to = rig.put(Bits(strided.size(), kUnwritten));
  packed.op.unpack(packed.data, {.weights = to + 1, .weight_stride = kStride, .weight_batch_stride = kBatchStride});
  CHECK(bit_difference(rig.get<uint16_t>(to, strided.size()), strided) == "equal");
}

GS_TEST_ON_BOTH_DEVICES(lossless_experts, "a layer's BF16 experts are packed and unpacked in any order", "[lossless]") {
  Rig rig(device);
  const api::MoeOp op = rig.runner().prepare(
      api::Moe{.experts = 3, .top_k = 1, .hidden = 136, .intermediate = 72, .max_m = 1, .layout = api::Layout::packed});
  for (const auto& [matrix, n, k] : {std::tuple{api::ExpertMatrix::w1, 144, 136}, {api::ExpertMatrix::w2, 136, 72}}) {
    const int64_t each = int64_t{n} * k;
    const Bits weights = WeightMaker(4).make(Kind::kNoisyBlocks, 3 * int64_t{n}, k);
    const uint16_t* source = rig.put(weights);
    std::byte* packed = rig.filled(op.packed_bytes(matrix));
    op.pack(matrix, {.codes = source + each}, packed, {.first = 1});
    op.pack(matrix, {.codes = source}, packed, {.count = 1});
    uint16_t* to = rig.put(Bits(weights.size(), kUnwritten));
    op.unpack(matrix, packed, {.weights = to + 2 * each}, {.first = 2});
    op.unpack(matrix, packed, {.weights = to}, {.count = 2});
    CHECK(bit_difference(rig.get<uint16_t>(to, weights.size()), weights) == "equal");
  }
}

TEST_CASE("new BF16 weights are packed in place under a captured graph", "[lossless][gpu]") {
  GS_REQUIRE_GPU();
  constexpr int64_t kSize = 256;
  Rig rig("cuda:0");
  const Packed packed = {rig, lossless(kSize, kSize)};
  Bits first_column(kSize);
  first_column[0] = kBf16One;
  const api::GemmArgs args = {.m = 1, .x = rig.put(first_column), .weights = packed.data, .out = rig.filled(2 * kSize)};
  const api::Workspace workspace = rig.workspace(packed.op);
  const auto stream = new_stream(rig.device());
  const auto replay = captured(rig.device(), stream.get(), [&] { packed.op.run(args, workspace, stream.get()); });
  for (const Kind kind : {Kind::kNormal, Kind::kNoisyBlocks}) {
    const Bits weights = WeightMaker(5).make(kind, kSize, kSize);
    packed.pack(weights);
    replay();
    rig.device().synchronize(stream.get());
    Bits wanted;
    for (int64_t row = 0; row < kSize; ++row) wanted.push_back(weights[row * kSize]);
    CHECK(bit_difference(rig.get<uint16_t>(args.out, kSize), wanted) == "equal");
  }
}

TEST_CASE("packed BF16 takes at most 12.5 bits a weight", "[lossless]") {
  const Rig rig("host");
  for (const auto& [n, k] : {std::pair{192, 576}, {576, 1536}, {2880, 2880}, {4096, 14336}, {248320, 2048}}) {
    CHECK(8.0 * static_cast<double>(rig.runner().prepare(lossless(n, k)).packed_bytes()) <= 12.5 * n * k);
  }
}

TEST_CASE("bytes that are no packed BF16 are read without leaving their buffer", "[lossless]") {
  Rig rig("host");
  const Packed packed = {rig, lossless(64, 64)};  // all ones, which name the last slot there could be
  CHECK(bit_difference(packed.unpack(), Bits(size_t{64} * 64, 0xFF7F)) == "equal");
}

TEST_CASE("packing and unpacking BF16 refuse what they cannot use", "[lossless]") {
  Rig rig("host");
  const Packed packed = {rig, lossless(64, 64)};
  std::byte* plain = rig.filled(size_t{2} * 64 * 64);
  CHECK_THROWS_WITH(packed.op.pack({.codes = plain, .scales = plain}, packed.data), contains("have no scales"));
  CHECK_THROWS_WITH(packed.op.pack({.codes = plain, .source = api::PackSource::awq}, packed.data), contains("bf16"));
  CHECK_THROWS_WITH(packed.op.pack({.codes = packed.data}, packed.data), contains("packed") && contains("codes"));
  CHECK_THROWS_WITH(packed.op.unpack(packed.data, {.weights = packed.data}), contains("packed") && contains("weights"));
  CHECK_THROWS_WITH(packed.op.unpack(packed.data, {}), contains("weights"));
  CHECK_THROWS_WITH(packed.op.unpack(packed.data, {.weights = plain, .weight_stride = 63}), contains("weight_stride"));

  api::Gemm problem = lossless(64, 64);
  problem.weights = api::Format::nvfp4;
  CHECK_THROWS_WITH(rig.runner().prepare(problem).unpack(packed.data, {.weights = plain}), contains("only bf16"));
  problem.weights = api::Format::fp16;
  CHECK_THROWS_WITH(rig.runner().prepare(problem), contains("never packed"));
  api::Moe layer = {
      .experts = 2, .top_k = 1, .hidden = 64, .intermediate = 64, .weights = api::Format::nvfp4, .max_m = 1};
  layer.layout = api::Layout::plain;
  CHECK_THROWS_WITH(rig.runner().prepare(layer), contains("no plain nvfp4"));
}

}  // namespace gs::test
