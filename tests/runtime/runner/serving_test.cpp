#include <thread>

#include "runtime/base/files.h"
#include "tests/runtime/runner/scripted.h"
#include "tests/support/test.h"

namespace gs::test {

using Counts = std::array<uint64_t, 3>;  // hits, misses, fallbacks
using Names = std::vector<std::string>;

TEST_CASE("an untuned shape is a counted miss and no error, even in strict mode", "[runner]") {
  ScriptedRunner scripted;
  scripted.settings.strict = true;
  const auto op = scripted.prepare(64);
  CHECK(served(*op, 5) == "fast");
  CHECK(op->choice(5).source == Source::kModel);
  CHECK(scripted.counts() == Counts{0, 1, 0});
  CHECK(scripted.log.lines().empty());
}

TEST_CASE("an entry serves its whole bucket and nothing past it", "[runner]") {
  ScriptedRunner scripted;
  scripted.cache_entry({1, 1}, "vendor");
  scripted.cache_entry({2, 100}, "slow");
  const auto op = scripted.prepare(8192);
  CHECK(served(*op, 1) == "vendor");
  for (const int64_t m : {2, 24, 97, 100}) CHECK(served(*op, m) == "slow");
  CHECK(scripted.counts() == Counts{5, 0, 0});
  for (const int64_t m : {101, 101, 7857}) CHECK(served(*op, m) == "fast");
  CHECK(scripted.counts() == Counts{5, 3, 0});
  CHECK(scripted.log.count("not tuned for M=101") == 1);
}

TEST_CASE("a hit is checked against the real M", "[runner]") {
  ScriptedRunner scripted;
  scripted.cache_entry({1, 32}, "small");
  const auto op = scripted.prepare(32, {{.name = "small", .m_max = 20}, {.name = "any", .time_us = 2}});
  CHECK(served(*op, 20) == "small");
  CHECK(served(*op, 21) == "any");
  CHECK(op->choice(21).source == Source::kFallback);
  CHECK(scripted.counts() == Counts{1, 0, 1});
  CHECK(scripted.log.count("M=21 is not its size") == 1);
}

TEST_CASE("the model's first choice is the first that takes the real M", "[runner]") {
  ScriptedRunner scripted;
  scripted.settings.strict = true;
  const auto op = scripted.prepare(16, {{.name = "large", .m_min = 12}, {.name = "small", .time_us = 2, .m_max = 11}});
  CHECK(served(*op, 11) == "small");
  CHECK(served(*op, 12) == "large");
  CHECK(scripted.counts() == Counts{0, 2, 0});
}

TEST_CASE("a tactic that the gate refuses is never loaded, and the fallback is told once", "[runner]") {
  ScriptedRunner scripted;
  scripted.cache_entry({1, 16}, "tall");
  const std::vector<Script> scripts = {{.name = "tall", .grid_y = 124160}, {.name = "wide", .time_us = 2}};
  const auto op = scripted.prepare(16, scripts);
  CHECK(scripted.loaded == Names{"wide"});
  for (const int64_t m : {1, 1, 4, 16}) CHECK(served(*op, m) == "wide");
  CHECK(scripted.counts() == Counts{0, 0, 4});
  REQUIRE(scripted.log.lines().size() == 1);
  CHECK_THAT(scripted.log.lines()[0], contains("tall") && contains("wide") && contains("124160") && contains("65535"));

  scripted.settings.strict = true;
  CHECK_THROWS_WITH(scripted.prepare(16, scripts), contains("strict") && contains("124160"));
}

TEST_CASE("fallback goes from the model's ranking to the vendor to the generic kernel", "[runner]") {
  ScriptedRunner scripted;
  std::vector<Script> scripts = usual_scripts();
  scripts[1].m_max = scripts[3].m_max = 16;
  auto op = scripted.prepare(64, scripts);
  CHECK(served(*op, 16) == "fast");
  CHECK(served(*op, 17) == "vendor");
  CHECK(served(*op, 17, /*aligned=*/false) == "generic");
  CHECK(scripted.counts() == Counts{0, 3, 2});

  scripted.settings.device.limits = {"grid_z=1"};
  op = scripted.prepare(64, scripts);
  CHECK(served(*op, 17) == "generic");
}

TEST_CASE("operands that the first choice refuses step down, or fail in strict mode", "[runner]") {
  ScriptedRunner scripted;
  auto op = scripted.prepare(8);
  for (const int64_t m : {1, 8}) CHECK(served(*op, m, /*aligned=*/false) == "generic");
  CHECK(scripted.log.count("fast was refused: x is unaligned") == 1);
  CHECK(served(*op, 8) == "fast");

  scripted.settings.strict = true;
  op = scripted.prepare(8);
  CHECK_THROWS_WITH(served(*op, 8, /*aligned=*/false), contains("strict") && contains("unaligned"));
  CHECK(scripted.counts()[2] == 0);
}

TEST_CASE("one workspace bound serves every M at any alignment, and one byte short steps down", "[runner]") {
  ScriptedRunner scripted;
  const auto op = scripted.prepare(100, {{.name = "split", .m_max = 90, .workspace_per_row = 100},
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
  CHECK(scripted.log.count("1000 bytes of workspace against 999") == 1);
}

TEST_CASE("a tactic that adds in another order for lack of workspace is counted and logged", "[runner]") {
  ScriptedRunner scripted;
  scripted.cache_entry({1, 64}, "stream");
  scripted.settings.strict = GENERATE(false, true);
  const auto op = scripted.prepare(64, {{.name = "stream", .optional_workspace = 1000}});
  alignas(256) static std::array<std::byte, 1000> memory;
  CHECK(served(*op, 10, true, {memory.data(), 1000}) == "stream");
  if (scripted.settings.strict) {
    CHECK_THROWS_WITH(served(*op, 10, true, {memory.data(), 999}), contains("strict") && contains("against 999"));
    return;
  }
  for (int call = 0; call < 2; ++call) CHECK(served(*op, 10, true, {memory.data(), 999}) == "stream");
  CHECK(scripted.counts() == std::array<uint64_t, 3>{1, 0, 2});
  CHECK(scripted.log.count("another order of summation") == 1);
}

TEST_CASE("only the tactics that can add something are loaded", "[runner]") {
  ScriptedRunner scripted;
  scripted.prepare(1'000'000'000);
  CHECK(scripted.loaded == Names{"fast", "generic"});
}

TEST_CASE("stale and foreign entries are reported and never used", "[runner]") {
  ScriptedRunner scripted;
  std::string report = "another device";
  SECTION("a changed kernel") {
    scripted.cache_entry({1, 64}, "slow", "an older hash");
    report = "slow has changed";
  }
  SECTION("a removed kernel") {
    scripted.cache_entry({1, 64}, "gone");
    report = "gone no longer exists";
  }
  SECTION("another GPU") {
    scripted.cache_entry({1, 64}, "slow");
    scripted.cached.key = CacheKey::of(described_device("a100"), scripted_problem({})->key());
  }
  const auto op = scripted.prepare(64);
  CHECK(served(*op, 8) == "fast");
  CHECK(scripted.counts() == Counts{0, 1, 0});
  CHECK(scripted.log.count(report) == 1);
}

TEST_CASE("one warning stands for all stale entries, and one for all of a problem's misses", "[runner]") {
  ScriptedRunner scripted;
  scripted.cache_entry({1, 1}, "gone");
  scripted.cache_entry({2, 16}, "slow", "an older hash");
  const auto op = scripted.prepare(4096);
  const Prepared again(scripted.runner, scripted_problem(usual_scripts()), 2048);
  for (const int64_t m : {1, 16}) served(*op, m);
  REQUIRE(scripted.log.lines().size() == 1);
  CHECK_THAT(scripted.log.lines()[0], contains("stale") && contains("--revalidate"));
  for (const int64_t m : {17, 100, 4096}) served(*op, m);
  served(again, 2048);
  CHECK(scripted.log.lines().size() == 2);
  CHECK(scripted.counts() == Counts{0, 6, 0});
}

TEST_CASE("a damaged or missing cache warns and never stops serving", "[runner]") {
  ScriptedRunner scripted;
  scripted.settings.strict = true;
  const std::string contents = GENERATE("", "{\"version\": 1, \"probl", "[]", "missing");
  scripted.settings.cache =
      contents == "missing" ? scripted.folder / "bad.json" : scripted.folder.write("bad.json", contents);
  CHECK(served(*scripted.prepare(4), 4) == "fast");
  CHECK(scripted.log.count("bad.json") == 1);
}

TEST_CASE("a pin goes before an entry, and a banned tactic never serves", "[runner]") {
  ScriptedRunner scripted;
  scripted.cache_entry({1, 16}, "fast");
  scripted.cached.pins = {{"generic", {3, 3}}};
  scripted.cached.bans = {{"fast", {10, 40}}, {"generic", {10, 40}}};
  const auto op = scripted.prepare(64);
  CHECK(served(*op, 3) == "generic");
  CHECK(op->choice(3).source == Source::kCache);
  for (const int64_t m : {4, 9, 41}) CHECK(served(*op, m) == "fast");
  for (const int64_t m : {10, 40}) CHECK(served(*op, m) == "slow");
  CHECK_THROWS_WITH(served(*op, 10, /*aligned=*/false), contains("nothing can run") && contains("unaligned"));
}

TEST_CASE("one allowed backend excludes the others, cached or not", "[runner]") {
  ScriptedRunner scripted;
  scripted.settings.strict = true;
  scripted.cache_entry({1, 1}, "vendor");
  scripted.cache_entry({2, 2}, "slow");
  scripted.settings.backend = Backend::kRegistry;
  CHECK(served(*scripted.prepare(2), 1) == "fast");
  scripted.settings.backend = Backend::kCublasLt;
  CHECK(served(*scripted.prepare(2), 2) == "vendor");
  scripted.settings.backend = Backend::kHost;
  CHECK_THROWS_WITH(scripted.prepare(2), contains("\"host\" cannot run on"));
}

TEST_CASE("what nothing can run is refused at prepare, with the one cause that matters", "[runner]") {
  ScriptedRunner scripted;
  CHECK_THROWS_WITH(scripted.prepare(17, {{.name = "small", .m_max = 16}, {.name = "tall", .grid_y = 65536}}),
                    contains("nothing can run") && contains("M=17") && contains("65536") && !contains("small"));
  CHECK_THROWS_WITH(scripted.prepare(0), contains("\"max_m\" is 0"));
}

TEST_CASE("M=0 does nothing, and M outside the prepared range is refused", "[runner]") {
  ScriptedRunner scripted;
  const auto op = scripted.prepare(16);
  op->run(0, nullptr, {}, nullptr);
  CHECK(scripted.counts() == Counts{0, 0, 0});
  CHECK_THROWS_WITH(served(*op, 17), contains("17") && contains("16"));
  CHECK_THROWS_WITH(served(*op, -1), contains("-1"));
}

TEST_CASE("a tactic that will not load or launch is a loud fallback", "[runner]") {
  ScriptedRunner scripted;
  std::vector<Script> scripts = usual_scripts();
  (GENERATE(true, false) ? scripts[3].prepare_throws : scripts[3].execute_throws) = ErrorKind::kSystem;
  CHECK(served(*scripted.prepare(64, scripts), 8) != "fast");
  CHECK(scripted.counts() == Counts{0, 1, 1});
  CHECK(scripted.log.count("falls back") == 1);
  scripted.settings.strict = true;
  CHECK_THROWS_WITH(served(*scripted.prepare(64, scripts), 8), contains("strict") && contains("it would not"));
}

TEST_CASE("a missing vendor library only shortens the chain", "[runner]") {
  ScriptedRunner scripted;
  scripted.settings.strict = true;
  std::vector<Script> scripts = usual_scripts();
  scripts[2].prepare_throws = ErrorKind::kUnsupported;
  CHECK(served(*scripted.prepare(64, scripts), 8) == "fast");
  CHECK(scripted.log.lines().empty());
}

TEST_CASE("nothing is tried after a sticky error", "[runner]") {
  ScriptedRunner scripted;
  std::vector<Script> scripts = usual_scripts();
  scripts[3].execute_throws = ErrorKind::kDeviceLost;
  CHECK_THROWS_WITH(served(*scripted.prepare(8, scripts), 8), "it would not launch");
}

TEST_CASE("the stream and the overlap switch reach the tactic", "[runner]") {
  ScriptedRunner scripted;
  scripted.settings.overlap = GENERATE(true, false);
  const ScriptedOperands operands;
  scripted.prepare(1)->run(1, &operands, {}, &scripted);
  CHECK(operands.call.queue.stream == &scripted);
  CHECK(operands.call.queue.overlap == scripted.settings.overlap);
}

TEST_CASE("misses are saved on request and when an operation ends", "[runner]") {
  ScriptedRunner scripted;
  scripted.settings.misses = scripted.folder / "misses.json";
  scripted.cache_entry({1, 64}, "fast");
  auto op = scripted.prepare(4096);
  served(*op, 64);
  scripted.runner->save_misses();
  CHECK_FALSE(std::filesystem::exists(*scripted.settings.misses));
  served(*op, 100);
  scripted.runner->save_misses();
  CHECK_THAT(read_file(*scripted.settings.misses, kMebibyte),
             contains("scripted") && contains("128") && !contains("2048"));
  served(*op, 1500);
  op.reset();
  CHECK_THAT(read_file(*scripted.settings.misses, kMebibyte), contains("128") && contains("2048"));
}

TEST_CASE("the runner serves what the selector explains, at every M", "[runner]") {
  const std::vector<Script> scripts = {{.name = "tiny", .time_us = 1, .m_max = 5},
                                       {.name = "small", .time_us = 2, .m_max = 70},
                                       {.name = "large", .time_us = 3, .m_min = 100, .m_max = 300},
                                       {.name = "generic", .tier = Tier::kGeneric}};
  ScriptedRunner scripted;
  scripted.cache_entry({11, 75}, "small");
  const auto op = scripted.prepare(GENERATE(68, 333), scripts);
  const auto cache = scripted.runner->cache();
  Selector selector(op->problem(), scripted.runner->target(), {.cache = cache.get()});
  for (int64_t m = 1; m <= op->max_m(); ++m) {
    const Selection selection = selector.select(m);
    REQUIRE(served(*op, m) == selection.chain.at(0).tactic->name());
    REQUIRE(op->choice(m).source == selection.source);
    REQUIRE(selection.chain.size() + selection.rejected.size() == scripts.size());
  }
}

TEST_CASE("many threads count every call and tell each thing once", "[runner]") {
  ScriptedRunner scripted;
  scripted.cache_entry({1, 8}, "fast");
  const auto op = scripted.prepare(16);
  std::vector<std::thread> threads(8);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int call = 0; call < 1000; ++call) served(*op, 1 + call % 10, /*aligned=*/call % 10 != 0);
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(scripted.counts() == Counts{5600, 1600, 800});
  CHECK(scripted.log.lines().size() == 2);
}

}  // namespace gs::test
