#include "runtime/device/tensor_map.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "runtime/base/error.h"
#include "runtime/device/driver.h"

namespace gs {
namespace {

static_assert(sizeof(TensorMap) == sizeof(CUtensorMap) && alignof(TensorMap) >= alignof(CUtensorMap));

CUtensorMapDataType tensor_map_type(int element_bytes) {
  switch (element_bytes) {
    case 1: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default: fail(ErrorKind::kInternal, "a tensor map cannot have elements of {} bytes", element_bytes);
  }
}

CUtensorMapSwizzle tensor_map_swizzle(int swizzle_bytes) {
  switch (swizzle_bytes) {
    case 0: return CU_TENSOR_MAP_SWIZZLE_NONE;
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
    default: fail(ErrorKind::kInternal, "a tensor map cannot have a swizzle of {} bytes", swizzle_bytes);
  }
}

}  // namespace

void encode_tensor_map(const TensorView& view, TensorMap& map) {
  std::array<cuuint64_t, 5> extents = {};
  std::array<cuuint64_t, 5> strides = {};
  std::array<cuuint32_t, 5> box = {};
  constexpr std::array<cuuint32_t, 5> kElementStrides = {1, 1, 1, 1, 1};
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    extents[axis] = static_cast<cuuint64_t>(view.extents[axis]);
    strides[axis] = static_cast<cuuint64_t>(view.stride_bytes[axis]);
    box[axis] = static_cast<cuuint32_t>(view.box[axis]);
  }

  const Driver& api = driver();
  const CUresult result = api.cuTensorMapEncodeTiled(
      reinterpret_cast<CUtensorMap*>(&map), tensor_map_type(view.element_bytes), static_cast<cuuint32_t>(view.rank),
      const_cast<void*>(view.base), extents.data(), &strides[1], box.data(), kElementStrides.data(),
      CU_TENSOR_MAP_INTERLEAVE_NONE, tensor_map_swizzle(view.swizzle_bytes), CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result == CUDA_ERROR_INVALID_VALUE) {
    fail(ErrorKind::kInternal,
         "the driver refused a tensor map of rank {} at {}: {}-byte elements, extents {}, strides {}, box {}, swizzle "
         "{}",
         view.rank, view.base, view.element_bytes, fmt::join(extents, "x"), fmt::join(strides, ","),
         fmt::join(box, "x"), view.swizzle_bytes);
  }
  api.check(result, "encoding a tensor map");
}

}  // namespace gs
