#include "runtime/ops/common/words.h"

#include <algorithm>
#include <array>

#include "runtime/base/error.h"
#include "runtime/base/text.h"

namespace gs {
namespace {

template <class... Words>
constexpr auto word_list(Words... words) {
  return std::array<std::string_view, sizeof...(Words)>{words...};
}

constexpr auto kFormatWords = [] {
  std::array<std::string_view, std::size(kFormats) + 1> words = {""};
  for (const FormatTraits& row : kFormats) words.at(static_cast<size_t>(row.format)) = row.name;
  return words;
}();
constexpr auto kElementWords = word_list("bf16", "fp16", "fp32", "e4m3", "e2m1", "uint4", "int8");
constexpr auto kScalingWords = word_list("none", "tensor", "row", "block", "micro_block", "group");
constexpr auto kMainLoopWords = word_list("direct", "promoted", "decoded", "widened");
constexpr auto kScaleLayoutWords = word_list("linear", "8x4", "128x4");
constexpr auto kLayoutWords = word_list("", "plain", "packed");
constexpr auto kBiasWords = word_list("none", "channel", "token", "element");
constexpr auto kNonlinearityWords =
    word_list("none", "gelu", "gelu_tanh", "relu2", "swiglu", "geglu", "geglu_tanh", "silu", "relu");
constexpr auto kGateOrderWords = word_list("first", "last", "interleaved");

// Formats that models have are unsupported rather than mistyped, so a workload may list them.
void refuse_foreign_format(std::string_view name, const std::string& given, std::string_view choices) {
  const bool is_integer = given.starts_with("int") && given.find_first_of("0123456789") == 3;
  if (is_integer || given.starts_with("fp8_block_"))
    fail(ErrorKind::kUnsupported, "\"{}\" is \"{}\", but must be one of {}", name, given, choices);
}

}  // namespace

std::span<const std::string_view> words_for(Format /*tag*/) { return kFormatWords; }
std::span<const std::string_view> words_for(Element /*tag*/) { return kElementWords; }
std::span<const std::string_view> words_for(Scaling /*tag*/) { return kScalingWords; }
std::span<const std::string_view> words_for(MainLoop /*tag*/) { return kMainLoopWords; }
std::span<const std::string_view> words_for(ScaleLayout /*tag*/) { return kScaleLayoutWords; }
std::span<const std::string_view> words_for(Layout /*tag*/) { return kLayoutWords; }
std::span<const std::string_view> words_for(Bias /*tag*/) { return kBiasWords; }
std::span<const std::string_view> words_for(Nonlinearity /*tag*/) { return kNonlinearityWords; }
std::span<const std::string_view> words_for(GateOrder /*tag*/) { return kGateOrderWords; }

int index_of_word(std::span<const std::string_view> words, const Fields& fields, std::string_view name) {
  const std::string given = to_text(*fields.find(name));
  const auto found = std::find(words.begin(), words.end(), given);
  if (found != words.end() && !given.empty()) return static_cast<int>(found - words.begin());
  const std::string choices = join(words.subspan(words.front().empty() ? 1 : 0), ", ");
  if (words.data() == kFormatWords.data()) refuse_foreign_format(name, given, choices);
  bad_input("\"{}\" is \"{}\", but must be one of {}", name, given, choices);
}

std::string word_at(std::span<const std::string_view> words, int index, std::string_view name) {
  if (index < 0 || static_cast<size_t>(index) >= words.size()) {
    bad_input("\"{}\" is {}, but its enumerators go from 0 to {}", name, index, words.size() - 1);
  }
  return std::string(words[index]);
}

std::string one_of(std::span<const std::string_view> words) {
  if (words.size() < 2) return join(words, "");
  return fmt::format("{} or {}", join(words.first(words.size() - 1), ", "), words.back());
}

}  // namespace gs
