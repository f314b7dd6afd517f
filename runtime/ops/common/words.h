// The words that workloads, flags and messages use for the enumerations that operations share.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "kernels/args/products.h"
#include "runtime/base/fields.h"

namespace gs {

// Indexed by value; a value without a word is empty.
std::span<const std::string_view> words_for(Format);
std::span<const std::string_view> words_for(Element);
std::span<const std::string_view> words_for(Scaling);
std::span<const std::string_view> words_for(MainLoop);
std::span<const std::string_view> words_for(ScaleLayout);
std::span<const std::string_view> words_for(Layout);
std::span<const std::string_view> words_for(Bias);
std::span<const std::string_view> words_for(Nonlinearity);
std::span<const std::string_view> words_for(GateOrder);

int index_of_word(std::span<const std::string_view> words, const Fields& fields, std::string_view name);
std::string word_at(std::span<const std::string_view> words, int index, std::string_view name);

template <class Enum>
std::string word_of(Enum value) {
  return std::string(words_for(value)[static_cast<size_t>(value)]);
}

// Throws bad input, listing the words, for another; for a format that only models have, unsupported.
template <class Enum>
Enum word_field(const Fields& fields, std::string_view name, Enum otherwise) {
  return fields.has(name) ? static_cast<Enum>(index_of_word(words_for(otherwise), fields, name)) : otherwise;
}

// Sets a field from a member of a C struct, unless that is 0, the default. Throws bad input if it is no enumerator.
template <class Enum, class Given>
void set_word_if_given(Fields& fields, std::string_view name, const Given& given) {
  // C lets an enumeration hold any integer; reading such a value as one would be undefined in C++.
  int index = 0;
  static_assert(sizeof given == sizeof index);
  __builtin_memcpy(&index, &given, sizeof index);
  if (index != 0) fields.set(name, word_at(words_for(Enum{}), index, name));
}

// "a, b or c".
std::string one_of(std::span<const std::string_view> words);

}  // namespace gs
