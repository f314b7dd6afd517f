#include "runtime/base/json.h"

#include <nlohmann/json.hpp>

#include "tests/support/test.h"

namespace gs::test {

TEST_CASE("JSON may have a byte-order mark, comments and CRLF") {
  const Json json = parse_json("\xEF\xBB\xBF// title\r\n{\"b\": 1, /* why */ \"a\": [true, \"x\", {}]}\r\n", "f.json");
  CHECK(json_text(json) == R"({"b":1,"a":[true,"x",{}]})");
}

TEST_CASE("bad JSON is refused with its file and cause") {
  CHECK_THROWS_WITH(parse_json("{\n\"a\": 1,\n}", "f.json"), contains("f.json") && contains("line 3"));
  CHECK_THROWS_WITH(parse_json(" \n", "f.json"), contains("f.json is empty"));
  CHECK_THROWS_WITH(parse_json(std::string("\xFF\xFE{\0}\0", 6), "f.json"), contains("UTF-16"));
  CHECK_THROWS_WITH(parse_json(std::string("{}\0junk", 7), "f.json"), contains("byte 2 is zero"));
  CHECK_THROWS_WITH(parse_json("[1e999]", "f.json"), contains("overflow"));
}

TEST_CASE("JSON nests up to the limit") {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  CHECK(json_text(parse_json(nested(kMaxJsonDepth), "f.json")) == nested(kMaxJsonDepth));
  CHECK_THROWS_WITH(parse_json(nested(kMaxJsonDepth + 1), "f.json"), contains("64 levels"));
}

TEST_CASE("the later of two equal keys stays, and is reported") {
  std::vector<std::string> repeated;
  const Json json = parse_json(R"({"rows": [{}, {"a": 1, "b": 2, "a": 3}]})", "f.json", &repeated);
  CHECK(json_text(json) == R"({"rows":[{},{"b":2,"a":3}]})");
  CHECK(repeated == std::vector<std::string>{"rows[1]: \"a\""});
}

TEST_CASE("fields keep their types through JSON") {
  const Fields fields = fields_from_json(parse_json(R"({"n": 4e3, "x": 1.5, "on": true, "s": "8"})", "f.json"));
  CHECK(json_text(json_from_fields(fields)) == R"({"n":4000,"x":1.5,"on":true,"s":"8"})");
  CHECK_THROWS_WITH(fields_from_json(parse_json(R"({"n": 9223372036854775808})", "f")).integer("n"), contains("2^63"));
  CHECK_THROWS_WITH(fields_from_json(parse_json(R"({"n": [1]})", "f")), contains("\"n\" is a list"));
}

TEST_CASE("rows of JSON take a line each, and read back whatever their strings hold") {
  const Json rows =
      Json::parse(R"({"a": 1, "rows": [{"m": [1, 2], "deep": [{"x": {}}]}, {"text": "{\n ],"}], "none": []})");
  CHECK(json_rows_text(rows) == R"({"a": 1, "rows": [
  {"m": [1, 2], "deep": [{"x": {}}]},
  {"text": "{\n ],"}
 ], "none": []}
)");
  for (const int levels : {0, 1, 4}) CHECK(Json::parse(json_rows_text(rows, levels)) == rows);
}

}  // namespace gs::test
