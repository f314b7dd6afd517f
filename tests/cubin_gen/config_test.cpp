#include "cubin_gen/config/config.h"

#include <fmt/core.h>

#include "runtime/base/text.h"
#include "tests/support/test.h"

namespace gs::test {
namespace {

// The entries, separated by " | ".
std::string expanded(std::string_view text) {
  const Config config = parse_config(text, "c.json");
  std::vector<std::string> entries;
  for (const ConfigBlock& block : config.blocks)
    for_each_combination(block, [&](const Fields& settings) { entries.push_back(settings.describe()); });
  CHECK(std::ssize(entries) == config.entry_count);
  return join(entries, " | ");
}

std::string one_block(std::string_view members) { return fmt::format(R"({{"configs": [{{{}}}]}})", members); }

std::string axes_of_ten(int count) {
  std::vector<std::string> axes;
  for (int i = 0; i < count; ++i) axes.push_back(fmt::format(R"("k{}": [0,1,2,3,4,5,6,7,8,9])", i));
  return join(axes, ",");
}

}  // namespace

TEST_CASE("axes multiply, grouped keys zip, blocks concatenate and repeats stay") {
  CHECK(expanded(R"({"configs": [{"a": [1, 2], "b, c": [[3, "x"], [4, true]]}, {"a": [5, 5], "s": "8,8"}]})") ==
        "a=1 b=3 c=x | a=1 b=4 c=true | a=2 b=3 c=x | a=2 b=4 c=true | a=5 s=8,8 | a=5 s=8,8");
}

TEST_CASE("templates inherit, and the nearest layer wins") {
  const std::string templates =
      R"({"templates": {"child": {"b": 2, "_template": "base"}, "base": {"a": 1, "b": 1, "x,y": [[1, 2], [3, 4]]}},)";
  CHECK(expanded(templates + R"("configs": [{"_template": "child"}]})") == "a=1 x=1 y=2 b=2 | a=1 x=3 y=4 b=2");
  CHECK(expanded(templates + R"("configs": [{"_template": "base", "x": 9}]})") == "a=1 b=1 y=2 x=9 | a=1 b=1 y=4 x=9");
  CHECK(expanded(templates + R"("configs": [{"_template": "base", "x": 9, "y": 8}]})") == "a=1 b=1 x=9 y=8");
}

TEST_CASE("a trailing comma and a key set twice are accepted with a warning") {
  const auto [members, entries, warning] = GENERATE(table<std::string, std::string, std::string>({
      {R"("a,b,": [[1, 2]])", "a=1 b=2", "\"a,b,\" ends in a comma"},
      {R"("a,": [[1], [2]])", "a=1 | a=2", "ends in a comma"},
      {R"("a": [7, 8], "a,b": [[1, 2]])", "a=1 b=2", "\"a\" is set twice"},
      {R"("a": [7, 8], "a": 1)", "a=1", "\"a\" is set twice"},
  }));
  CHECK(expanded(one_block(members)) == entries);
  CHECK_THAT(join(parse_config(one_block(members), "c.json").warnings, "\n"),
             contains("c.json: configs[0]: ") && contains(warning));
}

TEST_CASE("a bad member is refused with its file, block and key") {
  const auto [members, message] = GENERATE(table<std::string, std::string>({
      {R"("tileM,tileN": [[1, 2], [1, 2, 3]])", "\"tileM,tileN\": row 1 is [1,2,3], but must be a list of 2"},
      {R"("a,b": [1, 2])", "\"a,b\": row 0 is 1"},
      {R"("a,b": 1)", "takes a list of rows"},
      {R"("a,,b": [[1, 2]])", "key that is empty"},
      {R"("a": [])", "\"a\" is an empty list"},
      {R"("a": [[1]])", "\"a\" is a list"},
      {R"("a": null)", "\"a\" is null"},
      {R"("_template": "gone")", "\"_template\" is \"gone\""},
      {R"("_template": ["a"])", "one template's name"},
  }));
  CHECK_THROWS_WITH(expanded(one_block(R"("_comment": "label", )" + members)),
                    contains("c.json: configs[0] (label): ") && contains(message));
}

TEST_CASE("a bad outline is refused") {
  CHECK_THROWS_WITH(expanded("[]"), contains("not a kernel config"));
  CHECK_THROWS_WITH(expanded(R"({"configs": [3]})"), contains("configs[0] is 3"));
  CHECK_THROWS_WITH(expanded(R"({"configs": [], "template": {}})"), contains("\"template\" is unknown"));
  CHECK_THROWS_WITH(expanded(R"({"configs": [], "version": 2})"), contains("version 2"));
  CHECK_THROWS_WITH(expanded(R"({"templates": {"a": {"_template": "b"}, "b": {"_template": "a"}}, "configs": []})"),
                    contains("a -> b -> a"));
}

TEST_CASE("an expansion is counted, not made, and refused past the limit") {
  CHECK(parse_config(one_block(axes_of_ten(5)), "c.json").entry_count == 100'000);
  CHECK_THROWS_WITH(parse_config(one_block(axes_of_ten(5) + "}, {"), "c.json"),
                    contains("configs[1]") && contains("100001 entries"));
  CHECK_THROWS_WITH(parse_config(one_block(axes_of_ten(64)), "c.json"), contains("over 2^63"));
}

}  // namespace gs::test
