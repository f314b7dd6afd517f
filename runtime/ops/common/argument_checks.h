// Checks on the pointers and strides of one call. They allocate only to throw bad input.
#pragma once

#include <cstdint>

namespace gs {

// Not null, and aligned.
void check_pointer(const char* name, const void* pointer, int alignment);
void check_optional_pointer(const char* name, const void* pointer, int alignment);

// For an argument that this problem has no use for: ignoring it would hide a mistake.
void check_unused(const char* name, bool is_set, const char* because);

struct Strides {
  int64_t row;
  int64_t batch;
};

struct StridedArray {
  const char* row_stride_name;
  const char* batch_stride_name;
  Strides given;  // 0 for dense
  int64_t batch;
  int64_t rows;
  int64_t columns;
  int bits;
  bool is_written = false;  // the parts of its batch must then not overlap
};

// Fills in dense strides. Rows of 4-bit values start on a byte.
Strides resolve_strides(const StridedArray& array);

// Throws bad input unless [batch][rows][columns], padded to any tile and held in FP32, has under 2^63 bytes. After
// this check, plain 64-bit arithmetic on those sizes is safe.
void check_addressable(const char* what, int64_t batch, int64_t rows, int64_t columns);

}  // namespace gs
