// A problem's field is declared once, as a row of a table. The row gives its help, reads it from a workload or a C
// struct, fills in its default, refuses it where it would do nothing, and writes it out again and into the cache's key.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include <limits>
#include "runtime/base/fields.h"
#include "runtime/ops/common/words.h"
#include "runtime/tactic/problem.h"

// A field that has the same name in the spec and in the public C struct.
#define GS_FIELD(CStruct, name) GS_FIELD_AT(CStruct, name, name)
// The same, where the spec keeps it at `path`.
#define GS_FIELD_AT(CStruct, name, path)                                     \
  {                                                                          \
#name, [](auto& spec) { return &spec.path; }, GS_C_MEMBER(CStruct, name) \
  }
// A field that only workloads have.
#define GS_WORKLOAD_FIELD(name, path)                          \
  {                                                            \
#name, [](auto& spec) { return &spec.path; }, std::nullopt \
  }
#define GS_C_MEMBER(CStruct, name) \
  ::gs::CMember { #name, ::gs::field_type_of < decltype(CStruct::name)>(), offsetof(CStruct, name) }

namespace gs {

// A flag is a bool in a spec, and an int32_t in C.
template <class Type>
constexpr FieldType field_type_of() {
  if constexpr (std::is_enum_v<Type>) {
    static_assert(sizeof(Type) == sizeof(int32_t));
    return FieldType::kWord;
  } else if constexpr (std::is_same_v<Type, int64_t>) {
    return FieldType::kInteger;
  } else if constexpr (std::is_same_v<Type, float>) {
    return FieldType::kNumber;
  } else {
    static_assert(std::is_same_v<Type, bool> || std::is_same_v<Type, int32_t>);
    return FieldType::kFlag;
  }
}

struct CMember {
  std::string_view name;
  FieldType type;
  size_t offset;
};

// When a field that applies is part of the cache's key. A field added after a release must be kUnlessDefault or
// kNever, so that stored keys stay valid.
enum class InKey { kUnlessDefault, kAlways, kNever };

// Untyped access to a spec's member, as `help` describes it.
Value member_value(const FieldHelp& help, const void* member);
void read_member(const FieldHelp& help, const Fields& fields, int64_t least, void* member);
// Sets the field unless the C struct leaves it at 0, the default.
void set_from_c(const FieldHelp& help, const CMember& member, const void* c_struct, Fields& fields);
[[noreturn]] void refuse_idle_field(std::string_view name, std::string_view applies_to);

template <class Spec>
struct Field {
  // From one of the macros.
  struct Place {
    template <class Access>
    Place(std::string_view field_name, Access /*access*/, std::optional<CMember> c_member)
        : name(field_name), in_spec([](Spec& spec) -> void* { return Access()(spec); }), in_c(c_member) {
      using Type = std::remove_pointer_t<std::invoke_result_t<Access, Spec&>>;
      type = field_type_of<Type>();
      if constexpr (std::is_enum_v<Type>) words = words_for(Type{});
      reset = [](Spec& spec) {
        Spec defaults;
        *Access()(spec) = *Access()(defaults);
      };
    }

    std::string_view name;
    void* (*in_spec)(Spec&);
    std::optional<CMember> in_c;
    FieldType type;
    std::span<const std::string_view> words;
    void (*reset)(Spec&);
  };

  // The problems that a field applies to, and how a message names them. For any other it must be at its default.
  struct Scope {
    bool (*contains)(const Spec&) = nullptr;
    std::string_view name = {};
  };

  Place place;
  std::string meaning;
  bool is_required = false;
  int64_t least = std::numeric_limits<int64_t>::min();
  bool is_epilogue = false;
  InKey in_key = InKey::kUnlessDefault;
  Scope scope = {};
  // The callbacks may read the fields above this one.
  void (*set_default)(Spec&) = nullptr;  // without it, the member's initialiser is the default
  void (*check)(Spec&) = nullptr;        // throws, or brings the value to its one spelling
};

template <class Spec>
class FieldTable {
 public:
  FieldTable(std::initializer_list<Field<Spec>> rows) : rows_(rows) {
    for (const Field<Spec>& row : rows_) {
      help_.push_back({row.place.name, row.meaning, row.place.type, row.place.words, row.is_required, row.is_epilogue});
    }
  }

  std::span<const FieldHelp> help() const { return help_; }

  // Reads the table's fields in its order, and ignores others. Throws bad input or unsupported.
  void read(const Fields& fields, Spec& spec) const {
    for (size_t i = 0; i < rows_.size(); ++i) {
      const Field<Spec>& row = rows_[i];
      reset(row, spec);
      if (row.is_required || fields.has(row.place.name))
        read_member(help_[i], fields, row.least, row.place.in_spec(spec));
      if (row.check != nullptr) row.check(spec);
      if (!applies(row, spec) && !is_default(i, spec)) refuse_idle_field(row.place.name, row.scope.name);
    }
  }

  void read_c(const void* c_struct, Fields& fields) const {
    for (size_t i = 0; i < rows_.size(); ++i) {
      if (const auto& member = rows_[i].place.in_c) set_from_c(help_[i], *member, c_struct, fields);
    }
  }

  // Every field that applies.
  void write(const Spec& spec, Fields& fields) const {
    for (size_t i = 0; i < rows_.size(); ++i) write_field(i, spec, fields);
  }

  void write_key(const Spec& spec, Fields& key) const {
    for (size_t i = 0; i < rows_.size(); ++i) {
      const InKey in_key = rows_[i].in_key;
      if (in_key == InKey::kAlways || (in_key == InKey::kUnlessDefault && !is_default(i, spec)))
        write_field(i, spec, key);
    }
  }

 private:
  static bool applies(const Field<Spec>& row, const Spec& spec) {
    return row.scope.contains == nullptr || row.scope.contains(spec);
  }

  static void reset(const Field<Spec>& row, Spec& spec) {
    (row.set_default != nullptr ? row.set_default : row.place.reset)(spec);
  }

  Value value(size_t i, Spec spec) const { return member_value(help_[i], rows_[i].place.in_spec(spec)); }

  bool is_default(size_t i, const Spec& spec) const {
    Spec defaults = spec;
    reset(rows_[i], defaults);
    return value(i, defaults) == value(i, spec);
  }

  // JSON has no infinity, so a field that has it as its default is left out.
  void write_field(size_t i, const Spec& spec, Fields& fields) const {
    Value held = value(i, spec);
    const bool is_infinite = held == Value(std::numeric_limits<double>::infinity());
    if (applies(rows_[i], spec) && !is_infinite) fields.set(help_[i].name, std::move(held));
  }

  std::vector<Field<Spec>> rows_;
  std::vector<FieldHelp> help_;
};

}  // namespace gs
