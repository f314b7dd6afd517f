#include "runtime/ops/common/argument_checks.h"

#include <algorithm>

#include "runtime/base/checked.h"
#include "runtime/base/error.h"

namespace gs {

void check_pointer(const char* name, const void* pointer, int alignment) {
  if (pointer == nullptr) bad_input("\"{}\" is null, but this problem needs it", name);
  check_optional_pointer(name, pointer, alignment);
}

void check_optional_pointer(const char* name, const void* pointer, int alignment) {
  if ((reinterpret_cast<uintptr_t>(pointer) & static_cast<uintptr_t>(alignment - 1)) != 0) {
    bad_input("\"{}\" is at {}, but must be aligned to {} bytes", name, pointer, alignment);
  }
}

void check_unused(const char* name, bool is_set, const char* because) {
  if (is_set) bad_input("\"{}\" is set, but {}", name, because);
}

Strides resolve_strides(const StridedArray& array) {
  const int64_t odd = array.bits == 4 ? 1 : 0;
  const int64_t row = array.given.row != 0 ? array.given.row : array.columns + (array.columns & odd);
  if (row < array.columns) {
    bad_input("\"{}\" is {}, but a row has {} elements; 0 means dense", array.row_stride_name, row, array.columns);
  }
  if (array.given.batch < 0) {
    bad_input("\"{}\" is {}, but must not be negative", array.batch_stride_name, array.given.batch);
  }
  if (((row | array.given.batch) & odd) != 0) {
    bad_input("\"{}\" is {} and \"{}\" is {}, but 4-bit rows start on a byte, so both must be even",
              array.row_stride_name, row, array.batch_stride_name, array.given.batch);
  }
  const Size part = Size(array.rows) * row;
  const Size batch = array.given.batch != 0 ? array.given.batch : part;
  if (((batch * array.batch + part) * std::max(array.bits / 8, 1)).overflowed()) {
    bad_input("with \"{}\" at {} and \"{}\" at {}, offsets overflow 64 bits", array.row_stride_name, row,
              array.batch_stride_name, array.given.batch);
  }
  if (array.is_written && array.batch > 1) {
    const bool one_after_another = batch.value() >= (array.rows - 1) * row + array.columns;
    const bool side_by_side =
        batch.value() >= array.columns && row >= (array.batch - 1) * batch.value() + array.columns;
    if (!one_after_another && !side_by_side) {
      bad_input("\"{}\" is {}, so {} outputs of {} x {} with a row stride of {} would overlap", array.batch_stride_name,
                batch.value(), array.batch, array.rows, array.columns, row);
    }
  }
  return {row, batch.value()};
}

void check_addressable(const char* what, int64_t batch, int64_t rows, int64_t columns) {
  const auto padded = [](int64_t extent) { return round_up(std::max<int64_t>(extent, 1), 256); };
  if ((padded(rows) * padded(columns) * batch * sizeof(float)).overflowed()) {
    bad_input("the size of {} ({} x {} x {}) overflows 64 bits", what, batch, rows, columns);
  }
}

}  // namespace gs
