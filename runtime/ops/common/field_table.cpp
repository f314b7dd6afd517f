#include "runtime/ops/common/field_table.h"

#include <cmath>
#include <cstring>

#include "runtime/base/error.h"

namespace gs {
namespace {

// By its bytes, since C lets an enumeration hold any integer.
template <class Type>
Type load_member(const void* member) {
  Type value;
  std::memcpy(&value, member, sizeof value);
  return value;
}

template <class Type>
void store_member(void* member, Type value) {
  std::memcpy(member, &value, sizeof value);
}

int64_t integer_field(const Fields& fields, std::string_view name, int64_t least) {
  const int64_t value = fields.integer(name);
  if (value < least) bad_input("\"{}\" is {}, but must be at least {}", name, value, least);
  return value;
}

float float_field(const Fields& fields, std::string_view name, float by_default) {
  const double value = fields.number(name);
  if (value != by_default && !(std::fabs(value) <= std::numeric_limits<float>::max())) {
    bad_input("\"{}\" is {}, but must be finite in FP32", name, value);
  }
  return static_cast<float>(value);
}

// With the fewest digits that give the same float back.
Value value_of_float(float value) {
  return std::isfinite(value) ? value_from_text(fmt::format("{}", value)) : Value(double{value});
}

}  // namespace

Value member_value(const FieldHelp& help, const void* member) {
  switch (help.type) {
    case FieldType::kFlag: return load_member<bool>(member);
    case FieldType::kInteger: return load_member<int64_t>(member);
    case FieldType::kNumber: return value_of_float(load_member<float>(member));
    case FieldType::kWord: break;
  }
  return word_at(help.words, load_member<int32_t>(member), help.name);
}

void read_member(const FieldHelp& help, const Fields& fields, int64_t least, void* member) {
  switch (help.type) {
    case FieldType::kFlag: return store_member(member, fields.flag(help.name));
    case FieldType::kInteger: return store_member(member, integer_field(fields, help.name, least));
    case FieldType::kNumber: return store_member(member, float_field(fields, help.name, load_member<float>(member)));
    case FieldType::kWord: return store_member<int32_t>(member, index_of_word(help.words, fields, help.name));
  }
}

void set_from_c(const FieldHelp& help, const CMember& member, const void* c_struct, Fields& fields) {
  const void* given = static_cast<const std::byte*>(c_struct) + member.offset;
  switch (member.type) {
    case FieldType::kFlag:
      if (load_member<int32_t>(given) != 0) fields.set(help.name, true);
      break;
    case FieldType::kInteger:
      if (const auto value = load_member<int64_t>(given); value != 0 || help.is_required) fields.set(help.name, value);
      break;
    case FieldType::kNumber:
      if (const auto value = load_member<float>(given); value != 0) fields.set(help.name, double{value});
      break;
    case FieldType::kWord:
      if (const auto index = load_member<int32_t>(given); index != 0) {
        fields.set(help.name, word_at(help.words, index, help.name));
      }
      break;
  }
}

void refuse_idle_field(std::string_view name, std::string_view applies_to) {
  bad_input("\"{}\" is set, but applies only to {}; leave it out", name, applies_to);
}

}  // namespace gs
