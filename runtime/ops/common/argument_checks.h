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

// The memory of an array. Its rows do not overlap each other.
struct ByteRows {
  uintptr_t address;
  int64_t row_bytes;
  int64_t rows = 1;
  int64_t stride_bytes = 0;

  static ByteRows of(const void* data, int64_t rows, int64_t columns, int64_t row_stride, int bits);
};

// Arrays may interleave, as column slices of one buffer do. It compares the first row of the later one with all of the
// earlier one, which misses nothing if that is dense or the strides are equal.
bool overlap(ByteRows first, ByteRows second);

void check_apart(const char* written_name, const ByteRows& written, const char* read_name, const ByteRows& read);

}  // namespace gs
