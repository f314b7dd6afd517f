#include <thread>

#include "runtime/base/files.h"
#include "tests/runtime/runner/scripted.h"
#include "tests/support/test.h"

namespace gs::test {

using Counts = std::array<uint64_t, 3>;  // hits, misses, fallbacks
using Names = std::vector<std::string>;

TEST_CASE("an untuned shape is a counted miss and no error, even in strict mode", "[runner]") {
  ScriptedRunner stage;
  stage.settings.strict = true;
  const auto op = stage.prepare(64);
  CHECK(served(*op, 5) == "fast");
  CHECK(op->choice(5).source == Source::kModel);
  CHECK(stage.counts() == Counts{0, 1, 0});
  CHECK(stage.log.lines().empty());
}

TEST_CASE("an entry serves its whole bucket and nothing past it", "[runner]") {
  ScriptedRunner stage;
  stage.cache_entry({1, 1}, "vendor");
  stage.cache_entry({2, 100}, "slow");
  const auto op = stage.prepare(8192);
  CHECK(served(*op, 1) == "vendor");
  for (const int64_t m : {2, 24, 97, 100}) CHECK(served(*op, m) == "slow");
  CHECK(stage.counts() == Counts{5, 0, 0});
  for (const int64_t m : {101, 101, 7857}) CHECK(served(*op, m) == "fast");
  CHECK(stage.counts() == Counts{5, 3, 0});
  CHECK(stage.log.count("not tuned for M=101") == 1);
}

TEST_CASE("a hit is checked against the real M", "[runner]") {
  ScriptedRunner stage;
  stage.cache_entry({1, 32}, "small");
  const auto op = stage.prepare(32, {{.name = "small", .m_max = 20}, {.name = "any", .time_us = 2}});
  CHECK(served(*op, 20) == "small");
  CHECK(served(*op, 21) == "any");
  CHECK(op->choice(21).source == Source::kFallback);
  CHECK(stage.counts() == Counts{1, 0, 1});
  CHECK(stage.log.count("M=21 is not its size") == 1);
}

TEST_CASE("the model's first choice is the first that takes the real M", "[runner]") {
  ScriptedRunner stage;
  stage.settings.strict = true;
  const auto op = stage.prepare(16, {{.name = "large", .m_min = 12}, {.name = "small", .time_us = 2, .m_max = 11}});
  CHECK(served(*op, 11) == "small");
  CHECK(served(*op, 12) == "large");
  CHECK(stage.counts() == Counts{0, 2, 0});
}

TEST_CASE("a tactic that the gate refuses is never loaded, and the fallback is told once", "[runner]") {
  ScriptedRunner stage;
  stage.cache_entry({1, 16}, "tall");
  const std::vector<Script> scripts = {{.name = "tall", .grid_y = 124160}, {.name = "wide", .time_us = 2}};
  const auto op = stage.prepare(16, scripts);
  CHECK(stage.loaded == Names{"wide"});
  for (const int64_t m : {1, 1, 4, 16}) CHECK(served(*op, m) == "wide");
  CHECK(stage.counts() == Counts{0, 0, 4});
  REQUIRE(stage.log.lines().size() == 1);
  CHECK_THAT(stage.log.lines()[0], contains("tall") && contains("wide") && contains("124160") && contains("65535"));

  stage.settings.strict = true;
  CHECK_THROWS_WITH(stage.prepare(16, scripts), contains("strict") && contains("124160"));
}

TEST_CASE("fallback goes from the model's ranking to the vendor to the generic kernel", "[runner]") {
  ScriptedRunner stage;
  std::vector<Script> scripts = usual_scripts();
  scripts[1].m_max = scripts[3].m_max = 16;
  auto op = stage.prepare(64, scripts);
  CHECK(served(*op, 16) == "fast");
  CHECK(served(*op, 17) == "vendor");
  CHECK(served(*op, 17, /*aligned=*/false) == "generic");
  CHECK(stage.counts() == Counts{0, 3, 2});

  stage.settings.device.limits = {"grid_z=1"};
  op = stage.prepare(64, scripts);
  CHECK(served(*op, 17) == "generic");
}

TEST_CASE("operands that the first choice refuses step down, or fail in strict mode", "[runner]") {
  ScriptedRunner stage;
  auto op = stage.prepare(8);
  for (const int64_t m : {1, 8}) CHECK(served(*op, m, /*aligned=*/false) == "generic");
  CHECK(stage.log.count("fast was refused: x is unaligned") == 1);
  CHECK(served(*op, 8) == "fast");

  stage.settings.strict = true;
  op = stage.prepare(8);
  CHECK_THROWS_WITH(served(*op, 8, /*aligned=*/false), contains("strict") && contains("unaligned"));
  CHECK(stage.counts()[2] == 0);
}

TEST_CASE("one workspace bound serves every M at any alignment, and one byte short steps down", "[runner]") {
  ScriptedRunner stage;
  const auto op = stage.prepare(100, {{.name = "split", .m_max = 90, .workspace_per_row = 100},
                                      {.name = "also split", .time_us = 2, .m_max = 90, .workspace_per_row = 100},
                                      {.name = "whole", .time_us = 3, .m_max = 80},
                                      {.name = "generic", .tier = Tier::kGeneric}});
  CHECK(op->workspace_bytes() == 9000 + 256);
  alignas(256) static std::array<std::byte, 10000> memory;
  for (const size_t offset : {0, 1, 255}) {
    const ScriptedOperands operands;
    op->run(90, &operands, {&memory[offset], op->workspace_bytes()}, nullptr);
    CHECK(operands.served_by->name() == "split");
    CHECK(operands.call.workspace == &memory[offset == 0 ? 0 : 256]);
  }
  CHECK(served(*op, 10, true, {memory.data(), 1000}) == "split");
  CHECK(served(*op, 10, true, {memory.data(), 999}) == "whole");
  CHECK(stage.log.count("1000 bytes of workspace against 999") == 1);
}

TEST_CASE("a tactic that adds in another order for lack of workspace is counted and logged", "[runner]") {
  ScriptedRunner stage;
  stage.cache_entry({1, 64}, "stream");
  stage.settings.strict = GENERATE(false, true);
  const auto op = stage.prepare(64, {{.name = "stream", .optional_workspace = 1000}});
  alignas(256) static std::array<std::byte, 1000> memory;
  CHECK(served(*op, 10, true, {memory.data(), 1000}) == "stream");
  if (stage.settings.strict) {
    CHECK_THROWS_WITH(served(*op, 10, true, {memory.data(), 999}), contains("strict") && contains("against 999"));
    return;
  }
  for (int call = 0; call < 2; ++call) CHECK(served(*op, 10, true, {memory.data(), 999}) == "stream");
  CHECK(stage.counts() == std::array<uint64_t, 3>{1, 0, 2});
  CHECK(stage.log.count("another order of summation") == 1);
}

TEST_CASE("only the tactics that can add something are loaded", "[runner]") {
  ScriptedRunner stage;
  stage.prepare(1'000'000'000);
  CHECK(stage.loaded == Names{"fast", "generic"});
}

TEST_CASE("stale and foreign entries are reported and never used", "[runner]") {
  ScriptedRunner stage;
  std::string report = "another device";
  SECTION("a changed kernel") {
    stage.cache_entry({1, 64}, "slow", "an older hash");
    report = "slow has changed";
  }
  SECTION("a removed kernel") {
    stage.cache_entry({1, 64}, "gone");
    report = "gone no longer exists";
  }
  SECTION("another GPU") {
    stage.cache_entry({1, 64}, "slow");
    stage.cached.key = CacheKey::of(described_device("a100"), scripted_problem({})->key());
  }
  const auto op = stage.prepare(64);
  CHECK(served(*op, 8) == "fast");
  CHECK(stage.counts() == Counts{0, 1, 0});
  CHECK(stage.log.count(report) == 1);
}

TEST_CASE("a damaged or missing cache warns and never stops serving", "[runner]") {
  ScriptedRunner stage;
  stage.settings.strict = true;
  const std::string contents = GENERATE("", "{\"version\": 1, \"probl", "[]", "missing");
  stage.settings.cache = contents == "missing" ? stage.folder / "bad.json" : stage.folder.write("bad.json", contents);
  CHECK(served(*stage.prepare(4), 4) == "fast");
  CHECK(stage.log.count("bad.json") == 1);
}

TEST_CASE("a pin goes before an entry, and a banned tactic never serves", "[runner]") {
  ScriptedRunner stage;
  stage.cache_entry({1, 16}, "fast");
  stage.cached.pins = {{"generic", {3, 3}}};
  stage.cached.bans = {{"fast", {10, 40}}, {"generic", {10, 40}}};
  const auto op = stage.prepare(64);
  CHECK(served(*op, 3) == "generic");
  CHECK(op->choice(3).source == Source::kCache);
  for (const int64_t m : {4, 9, 41}) CHECK(served(*op, m) == "fast");
  for (const int64_t m : {10, 40}) CHECK(served(*op, m) == "slow");
  CHECK_THROWS_WITH(served(*op, 10, /*aligned=*/false), contains("nothing can run") && contains("unaligned"));
}

TEST_CASE("one allowed backend excludes the others, cached or not", "[runner]") {
  ScriptedRunner stage;
  stage.settings.strict = true;
  stage.cache_entry({1, 1}, "vendor");
  stage.cache_entry({2, 2}, "slow");
  stage.settings.backend = Backend::kRegistry;
  CHECK(served(*stage.prepare(2), 1) == "fast");
  stage.settings.backend = Backend::kCublasLt;
  CHECK(served(*stage.prepare(2), 2) == "vendor");
  stage.settings.backend = Backend::kHost;
  CHECK_THROWS_WITH(stage.prepare(2), contains("\"host\" cannot run on"));
}

TEST_CASE("what nothing can run is refused at prepare, with the reasons", "[runner]") {
  ScriptedRunner stage;
  CHECK_THROWS_WITH(stage.prepare(17, {{.name = "small", .m_max = 16}, {.name = "tall", .grid_y = 65536}}),
                    contains("nothing can run") && contains("M=17") && contains("small") && contains("65536"));
  CHECK_THROWS_WITH(stage.prepare(0), contains("\"max_m\" is 0"));
}

TEST_CASE("M=0 does nothing, and M outside the prepared range is refused", "[runner]") {
  ScriptedRunner stage;
  const auto op = stage.prepare(16);
  op->run(0, nullptr, {}, nullptr);
  CHECK(stage.counts() == Counts{0, 0, 0});
  CHECK_THROWS_WITH(served(*op, 17), contains("17") && contains("16"));
  CHECK_THROWS_WITH(served(*op, -1), contains("-1"));
}

TEST_CASE("a tactic that will not load or launch is a loud fallback", "[runner]") {
  ScriptedRunner stage;
  std::vector<Script> scripts = usual_scripts();
  (GENERATE(true, false) ? scripts[3].prepare_throws : scripts[3].execute_throws) = ErrorKind::kSystem;
  CHECK(served(*stage.prepare(64, scripts), 8) != "fast");
  CHECK(stage.counts() == Counts{0, 1, 1});
  CHECK(stage.log.count("falls back") == 1);
  stage.settings.strict = true;
  CHECK_THROWS_WITH(served(*stage.prepare(64, scripts), 8), contains("strict") && contains("it would not"));
}

TEST_CASE("a missing vendor library only shortens the chain", "[runner]") {
  ScriptedRunner stage;
  stage.settings.strict = true;
  std::vector<Script> scripts = usual_scripts();
  scripts[2].prepare_throws = ErrorKind::kUnsupported;
  CHECK(served(*stage.prepare(64, scripts), 8) == "fast");
  CHECK(stage.log.lines().empty());
}

TEST_CASE("nothing is tried after a sticky error", "[runner]") {
  ScriptedRunner stage;
  std::vector<Script> scripts = usual_scripts();
  scripts[3].execute_throws = ErrorKind::kDeviceLost;
  CHECK_THROWS_WITH(served(*stage.prepare(8, scripts), 8), "it would not launch");
}

TEST_CASE("the stream and the overlap switch reach the tactic", "[runner]") {
  ScriptedRunner stage;
  stage.settings.overlap = GENERATE(true, false);
  const ScriptedOperands operands;
  stage.prepare(1)->run(1, &operands, {}, &stage);
  CHECK(operands.call.queue.stream == &stage);
  CHECK(operands.call.queue.overlap == stage.settings.overlap);
}

TEST_CASE("misses are saved on request and when an operation ends", "[runner]") {
  ScriptedRunner stage;
  stage.settings.misses = stage.folder / "misses.json";
  stage.cache_entry({1, 64}, "fast");
  auto op = stage.prepare(4096);
  served(*op, 64);
  stage.runner->save_misses();
  CHECK_FALSE(std::filesystem::exists(*stage.settings.misses));
  served(*op, 100);
  stage.runner->save_misses();
  CHECK_THAT(read_file(*stage.settings.misses, kMebibyte),
             contains("scripted") && contains("128") && !contains("2048"));
  served(*op, 1500);
  op.reset();
  CHECK_THAT(read_file(*stage.settings.misses, kMebibyte), contains("128") && contains("2048"));
}

TEST_CASE("the runner serves what the selector explains, at every M", "[runner]") {
  const std::vector<Script> scripts = {{.name = "tiny", .time_us = 1, .m_max = 5},
                                       {.name = "small", .time_us = 2, .m_max = 70},
                                       {.name = "large", .time_us = 3, .m_min = 100, .m_max = 300},
                                       {.name = "generic", .tier = Tier::kGeneric}};
  ScriptedRunner stage;
  stage.cache_entry({11, 75}, "small");
  const auto op = stage.prepare(GENERATE(68, 333), scripts);
  const auto cache = stage.runner->cache();
  Selector selector(op->problem(), stage.runner->target(), {.cache = cache.get()});
  for (int64_t m = 1; m <= op->max_m(); ++m) {
    const Selection selection = selector.select(m);
    REQUIRE(served(*op, m) == selection.chain.at(0).tactic->name());
    REQUIRE(op->choice(m).source == selection.source);
    REQUIRE(selection.chain.size() + selection.rejected.size() == scripts.size());
  }
}

TEST_CASE("many threads count every call and tell each thing once", "[runner]") {
  ScriptedRunner stage;
  stage.cache_entry({1, 8}, "fast");
  const auto op = stage.prepare(16);
  std::vector<std::thread> threads(8);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int call = 0; call < 1000; ++call) served(*op, 1 + call % 10, /*aligned=*/call % 10 != 0);
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(stage.counts() == Counts{5600, 1600, 800});
  CHECK(stage.log.lines().size() == 2);
}

}  // namespace gs::test
