// The permutes through the public interface.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "gemmsmith/permute.hpp"
#include "kernels/verify/numbers.h"
#include "runtime/api/boundary.h"
#include "tests/support/devices.h"

namespace gs::test {
namespace {

namespace gm = gemmsmith;
using Floats = std::vector<float>;
using FloatTensors = std::vector<Floats>;

Floats counting(size_t count) {
  Floats values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

// Runs on dense tensors whose destinations start as `poison`.
template <class Item, class Permute>
std::vector<std::vector<Item>> permuted(const gm::Runner& runner, Permute problem, int64_t m,
                                        const std::vector<std::vector<Item>>& sources,
                                        const std::vector<int32_t>& destination_widths, Item poison = Item(-1)) {
  problem.max_m = m;
  Device& device = device_of(runner.get());
  std::vector<DeviceVector<Item>> from;
  std::vector<DeviceVector<Item>> to;
  gm::PermuteArgs args = {.m = m};
  for (const auto& source : sources) args.sources.push_back(from.emplace_back(device, source).data());
  for (const int32_t width : destination_widths) {
    args.destinations.push_back(to.emplace_back(device, std::vector<Item>(m * width, poison)).data());
  }
  const gm::PermuteOp op = runner.prepare(problem);
  op.run(args);
  std::vector<std::vector<Item>> results(to.size());
  std::transform(to.begin(), to.end(), results.begin(), [](const auto& tensor) { return tensor.read(); });
  return results;
}

gm::PermuteMulti documented_regrouping() {
  return {.input_widths = {7, 18, 8},
          .output_widths = {8, 4, 17, 10},
          .segments = {{0, 0, 0, 0, 3, 4},
                       {1, 0, 0, 3, 5, 0},
                       {0, 1, 3, 0, 4, 0},
                       {1, 2, 5, 0, 6, 0},
                       {0, 2, 0, 6, 3, -6},
                       {2, 2, 0, 9, 8, 0},
                       {0, 3, 0, 0, 3, -8},
                       {1, 3, 11, 3, 7, 0}},
          .max_m = 1};
}

// Segments of any place and length in multiples of `unit`: they overlap partly in the inputs, and leave gaps.
gm::PermuteMulti random_regrouping(std::mt19937& random, int32_t unit) {
  const auto below = [&](size_t count) { return static_cast<int32_t>(random() % count); };
  gm::PermuteMulti problem;
  problem.input_widths.resize(1 + below(4));
  for (int32_t& width : problem.input_widths) width = unit * below(40);
  problem.output_widths.resize(1 + below(4));
  for (int count = below(30); count > 0; --count) {
    const int32_t input = below(problem.input_widths.size());
    const int32_t output = below(problem.output_widths.size());
    const int32_t units = problem.input_widths[input] / unit;
    const int32_t length = below(units + 1);
    const int32_t to = problem.output_widths[output] + (below(5) == 0 ? unit : 0);
    problem.segments.push_back({input, output, unit * below(units - length + 1), to, unit * length});
    problem.output_widths[output] = to + unit * length;
  }
  std::shuffle(problem.segments.begin(), problem.segments.end(), random);
  return problem;
}

template <class Code>
void check_random_regrouping(const gm::Runner& runner, gm::PermuteMulti problem, verify::Number number,
                             std::mt19937& random) {
  const int64_t m = 1 + random() % 40;
  const auto& from_widths = problem.backward ? problem.output_widths : problem.input_widths;
  const auto& to_widths = problem.backward ? problem.input_widths : problem.output_widths;
  std::vector<std::vector<Code>> sources;
  std::normal_distribution<double> bell;
  for (const int32_t width : from_widths) {
    for (Code& code : sources.emplace_back(m * width)) code = verify::encode(number, bell(random));
  }
  FloatTensors sums;
  for (const int32_t width : to_widths) sums.emplace_back(m * width);
  for (auto [from, to, from_offset, to_offset, length, next] : problem.segments) {
    if (problem.backward) {
      std::swap(from, to);
      std::swap(from_offset, to_offset);
    }
    for (int64_t i = 0; i < m * length; ++i) {
      const Code code = sources[from][i / length * from_widths[from] + from_offset + i % length];
      sums[to][i / length * to_widths[to] + to_offset + i % length] += static_cast<float>(verify::decode(number, code));
    }
  }
  const auto results = permuted(runner, problem, m, sources, to_widths);
  const auto is_rounded = [&](Code code, float sum) {
    return verify::decode(number, code) == verify::narrowed(number, sum);
  };
  for (size_t i = 0; i < results.size(); ++i) CHECK(std::ranges::equal(results[i], sums[i], is_rounded));
}

}  // namespace

GS_TEST_ON_BOTH_DEVICES(pooled_examples, "permute_pooled_embs gives FBGEMM's examples", "[permute]") {
  const gm::Runner runner({.device = device, .strict = true});
  gm::PermutePooled four = {.offsets = {0, 2, 5, 6, 10}, .permute = {3, 0, 2, 1}};
  const FloatTensors shuffled = {{6, 7, 8, 9, 0, 1, 5, 2, 3, 4}};
  CHECK(permuted<float>(runner, four, 1, {counting(10)}, {10}) == shuffled);
  four.backward = true;
  CHECK(permuted<float>(runner, four, 1, shuffled, {10})[0] == counting(10));

  Floats halves_swapped = counting(48);
  for (auto row = halves_swapped.begin(); row != halves_swapped.end(); row += 16) std::rotate(row, row + 8, row + 16);
  const gm::PermutePooled three = {.offsets = {0, 4, 8, 16}, .permute = {2, 0, 1}};
  CHECK(permuted<float>(runner, three, 3, {counting(48)}, {16})[0] == halves_swapped);

  gm::PermutePooled repeating = {.offsets = {0, 2, 2, 3, 5}, .permute = {3, 1, 0, 3}};
  CHECK(permuted<float>(runner, repeating, 1, {counting(5)}, {6})[0] == Floats{3, 4, 0, 1, 3, 4});
  repeating.backward = true;
  CHECK(permuted<float>(runner, repeating, 1, {counting(6)}, {5})[0] == Floats{2, 3, 0, 4, 6});

  CHECK(permuted<float>(runner, gm::PermutePooled{.offsets = {0}}, 3, {Floats()}, {0})[0].empty());
}

GS_TEST_ON_BOTH_DEVICES(multi_example, "permute_multi_embedding gives FBGEMM's example", "[permute]") {
  const gm::Runner runner({.device = device, .strict = true});
  gm::PermuteMulti problem = documented_regrouping();
  const Floats all = counting(33);
  const FloatTensors inputs = {{&all[0], &all[7]}, {&all[7], &all[25]}, {all.begin() + 25, all.end()}};
  CHECK(permuted(runner, problem, 1, inputs, problem.output_widths) ==
        FloatTensors{{0, 1, 2, 7, 8, 9, 10, 11},
                     {3, 4, 5, 6},
                     {12, 13, 14, 15, 16, 17, 0, 1, 2, 25, 26, 27, 28, 29, 30, 31, 32},
                     {0, 1, 2, 18, 19, 20, 21, 22, 23, 24}});
  problem.backward = true;
  const FloatTensors ones = {Floats(8, 1), Floats(4, 1), Floats(17, 1), Floats(10, 1)};
  CHECK(permuted(runner, problem, 1, ones, problem.input_widths) ==
        FloatTensors{{3, 3, 3, 1, 1, 1, 1}, Floats(18, 1), Floats(8, 1)});
}

GS_TEST_ON_BOTH_DEVICES(permute_bits, "a permute copies bits, and adds in FP32 in the list's order", "[permute]") {
  const gm::Runner runner({.device = device, .strict = true});
  using Halves = std::vector<uint16_t>;
  const gm::PermutePooled swap = {.offsets = {0, 1, 3}, .permute = {1, 0}, .format = gm::Format::bf16};
  CHECK(permuted<uint16_t>(runner, swap, 1, {{0x7F81, 0x8000, 0x0001}}, {3})[0] == Halves{0x8000, 0x0001, 0x7F81});

  gm::PermutePooled thrice = {.offsets = {0, 1}, .permute = {0, 0, 0}, .backward = true};
  CHECK(permuted<float>(runner, thrice, 2, {{0x1p24F, 1, 1, 1, 1, 0x1p24F}}, {1})[0] == Floats{0x1p24F, 0x1p24F + 2});
  thrice.format = gm::Format::bf16;  // 256 + 1 + 1, which sums in BF16 would leave at 256
  CHECK(permuted<uint16_t>(runner, thrice, 1, {{0x4380, 0x3F80, 0x3F80}}, {1})[0] == Halves{0x4381});
}

GS_TEST_ON_BOTH_DEVICES(random_regroupings, "random regroupings match their definition", "[permute]") {
  const gm::Runner runner({.device = device, .strict = true});
  std::mt19937 random(5);
  for (int trial = 0; trial < 120; ++trial) {
    INFO("trial " << trial);
    gm::PermuteMulti problem = random_regrouping(random, std::array{1, 2, 4, 8, 24}[trial % 5]);
    problem.backward = trial % 2 == 1;
    problem.format = std::array{gm::Format::fp32, gm::Format::fp16, gm::Format::bf16}[trial % 3];
    const verify::Number number = verify::number_of(static_cast<Format>(problem.format));
    (trial % 3 == 0 ? check_random_regrouping<uint32_t> : check_random_regrouping<uint16_t>)(runner, problem, number,
                                                                                             random);
  }
}

GS_TEST_ON_BOTH_DEVICES(strided_permute, "a permute takes column slices at any alignment", "[permute]") {
  const gm::Runner runner({.device = device});
  const auto op = runner.prepare(gm::PermutePooled{.offsets = {0, 4, 8}, .permute = {1, 0}, .max_m = 2});
  const DeviceVector buffer(device_of(runner.get()), counting(36));
  op.run({2, {buffer.data() + 1}, {buffer.data() + 9}, {18}, {18}});
  CHECK(buffer.read() == Floats{0,  1,  2,  3,  4,  5,  6,  7,  8,  5,  6,  7,  8,  1,  2,  3,  4,  17,
                                18, 19, 20, 21, 22, 23, 24, 25, 26, 23, 24, 25, 26, 19, 20, 21, 22, 35});
}

TEST_CASE("lists that leave a tensor or overlap on output are refused at prepare", "[permute]") {
  const gm::Runner runner({.device = "host"});
  const auto pooled = [&](std::vector<int64_t> offsets, std::vector<int64_t> permute) {
    runner.prepare(gm::PermutePooled{.offsets = std::move(offsets), .permute = std::move(permute), .max_m = 1});
  };
  CHECK_THROWS_WITH(pooled({}, {}), contains("no offsets"));
  CHECK_THROWS_WITH(pooled({1, 2}, {0}), contains("offsets[0] is 1"));
  CHECK_THROWS_WITH(pooled({0, 4, 3}, {0}), contains("offsets[2] is 3"));
  CHECK_THROWS_WITH(pooled({0, 4}, {0, 1}), contains("permute[1] is 1"));
  CHECK_THROWS_WITH(pooled({0, 4}, {-1}), contains("permute[0] is -1"));
  CHECK_THROWS_WITH(pooled({0, int64_t{1} << 62}, {0, 0}), contains("overflows 64 bits"));
  CHECK_THROWS_WITH(pooled({0, 1, int64_t{1} << 62}, {0}), contains("4611686018427387904 columns"));

  const auto with_last = [&](gm::PermuteSegment segment) {
    gm::PermuteMulti problem = documented_regrouping();
    problem.segments.back() = segment;
    return runner.supports(problem).reason;
  };
  CHECK(with_last({1, 3, 11, 3, 7}).empty());
  CHECK_THAT(with_last({1, 3, 11, 2, 7}), contains("segments 6 and 7 overlap at column 2 of output 3"));
  CHECK_THAT(with_last({1, 3, 12, 3, 7}), contains("segment 7") && contains("leaves input 1, whose width is 18"));
  CHECK_THAT(with_last({1, 3, 11, 4, 7}), contains("leaves output 3"));
  CHECK_THAT(with_last({1, 3, -1, 3, 7}), contains("offset -1"));
  CHECK_THAT(with_last({1, 3, INT32_MAX, 3, INT32_MAX}), contains("leaves input 1"));
  CHECK_THAT(with_last({3, 3, 11, 3, 7}), contains("names input 3"));

  gm::PermuteMulti problem = documented_regrouping();
  problem.format = gm::Format::fp8;
  CHECK_THAT(runner.supports(problem).reason, contains("a permute of fp8"));
  problem.input_widths.resize(65);
  CHECK_THAT(runner.supports(problem).reason, contains("65 input tensors"));
}

TEST_CASE("a permute's tensors are checked on each call", "[permute]") {
  const gm::Runner runner({.device = "host"});
  const auto op = runner.prepare(gm::PermutePooled{.offsets = {0, 2, 4}, .permute = {1, 0}, .max_m = 2});
  Floats in(8);
  Floats out(8);
  CHECK_NOTHROW(op.run({}));
  CHECK_THROWS_WITH(op.run({3, {in.data()}, {out.data()}}), contains("max_m"));
  CHECK_THROWS_WITH(op.run({2, {in.data(), in.data()}, {out.data()}}), contains("\"source_count\" is 2"));
  CHECK_THROWS_WITH(op.run({2, {in.data()}, {nullptr}}), contains("destinations[0] is null"));
  CHECK_THROWS_WITH(op.run({2, {in.data()}, {in.data()}}), contains("in place"));
  Floats both(16);
  CHECK_THROWS_WITH(op.run({2, {both.data()}, {both.data() + 4}}), contains("in place"));
  CHECK_NOTHROW(op.run({2, {both.data()}, {both.data() + 4}, {8}, {8}}));
  CHECK_THROWS_WITH(op.run({2, {in.data()}, {out.data()}, {3}}), contains("source_strides[0] is 3"));
  CHECK_THROWS_WITH(op.run({2, {in.data()}, {out.data()}, {}, {INT64_MAX / 4}}), contains("overflow"));
  CHECK_THROWS_WITH(op.run({2, {in.data()}, {out.data()}, {4, 4}}), contains("one stride for each tensor"));
}

TEST_CASE("a permute's lists find the cache entry of their sizes", "[permute]") {
  const gm::Runner runner({.device = "host"});
  const auto key_of = [&](const auto& problem) {
    const Fields key = prepared_of(runner.prepare(problem).get()).problem().key();
    CHECK(make_problem(key)->key() == key);
    return key.describe();
  };
  CHECK(key_of(gm::PermutePooled{.offsets = {0, 24, 48, 72}, .permute = {2, 0, 1}, .max_m = 1}) ==
        "op=permute features=3 width=24 format=fp32");
  CHECK(key_of(documented_regrouping()) == "op=permute features=8 width=5 format=fp32 inputs=3 outputs=4 repeats=2");
}

}  // namespace gs::test
