# Everything is linked header-only or statically, so that it cannot clash with an engine's own copies.

find_package(Threads REQUIRED)
find_package(fmt 8 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(CLI11 2.1 REQUIRED)
# Only its headers: the package's targets would bring in a shared fmt.
find_path(GEMMSMITH_SPDLOG_INCLUDE_DIR spdlog/logger.h REQUIRED)
find_path(GEMMSMITH_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_path(GEMMSMITH_ZSTD_INCLUDE_DIR zstd.h REQUIRED)
find_library(GEMMSMITH_ZSTD_LIBRARY NAMES libzstd.a zstd REQUIRED)
find_path(GEMMSMITH_PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(GEMMSMITH_PCRE2_LIBRARY NAMES libpcre2-8.a pcre2-8 REQUIRED)

# FindCUDAToolkit insists on nvcc or the CUDA runtime, and neither is needed: only headers and NVRTC.
set(cuda_roots ${CUDAToolkit_ROOT} $ENV{CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} ${CMAKE_PREFIX_PATH})
cmake_path(CONVERT "$ENV{CMAKE_PREFIX_PATH}" TO_CMAKE_PATH_LIST environment_prefixes)
list(APPEND cuda_roots ${environment_prefixes} /usr/local/cuda /opt/cuda)
set(cuda_target targets/${CMAKE_SYSTEM_PROCESSOR}-linux)
find_path(
  GEMMSMITH_CUDA_INCLUDE_DIR cublasLt.h
  HINTS ${cuda_roots}
  PATH_SUFFIXES include ${cuda_target}/include targets/sbsa-linux/include)
find_library(
  GEMMSMITH_NVRTC_LIBRARY
  NAMES nvrtc libnvrtc.so.13 libnvrtc.so.12 NAMES_PER_DIR
  HINTS ${cuda_roots}
  PATH_SUFFIXES lib64 lib ${cuda_target}/lib targets/sbsa-linux/lib)
if(NOT GEMMSMITH_CUDA_INCLUDE_DIR OR NOT GEMMSMITH_NVRTC_LIBRARY)
  message(FATAL_ERROR "NVRTC or the CUDA and cuBLASLt headers were not found. Set CUDAToolkit_ROOT, "
                      "or run scripts/quickstart, which fetches them into the build folder.")
endif()
file(STRINGS ${GEMMSMITH_CUDA_INCLUDE_DIR}/cuda.h cuda_version REGEX "^#define CUDA_VERSION ")
string(REGEX MATCH "[0-9]+" cuda_version "${cuda_version}")
if(cuda_version LESS 12040)
  set(too_old ${GEMMSMITH_CUDA_INCLUDE_DIR})
  unset(GEMMSMITH_CUDA_INCLUDE_DIR CACHE) # so that the next run looks again
  unset(GEMMSMITH_NVRTC_LIBRARY CACHE)
  message(FATAL_ERROR "${too_old} is older than CUDA 12.4. Set CUDAToolkit_ROOT to a newer one, "
                      "or run scripts/quickstart, which fetches one into the build folder.")
endif()
# cuBLASLt, which is opened at run time, lies beside NVRTC.
cmake_path(GET GEMMSMITH_NVRTC_LIBRARY PARENT_PATH cuda_library_dir)
list(APPEND CMAKE_BUILD_RPATH ${cuda_library_dir})
list(APPEND CMAKE_INSTALL_RPATH ${cuda_library_dir})
add_library(gemmsmith_cuda_headers INTERFACE)
target_include_directories(gemmsmith_cuda_headers SYSTEM INTERFACE ${GEMMSMITH_CUDA_INCLUDE_DIR})

# Distributions ship fmt as a shared library only, and its header-only mode costs seconds in every file.
if(fmt_VERSION MATCHES "^9\\.")
  add_library(gemmsmith_fmt STATIC ${CMAKE_CURRENT_LIST_DIR}/fmt.cpp)
  target_include_directories(gemmsmith_fmt SYSTEM
                             PUBLIC $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
else()
  add_library(gemmsmith_fmt INTERFACE)
  target_link_libraries(gemmsmith_fmt INTERFACE fmt::fmt-header-only)
endif()

add_library(gemmsmith_dependencies INTERFACE)
target_include_directories(gemmsmith_dependencies SYSTEM INTERFACE ${GEMMSMITH_XXHASH_INCLUDE_DIR}
                                                                   ${GEMMSMITH_ZSTD_INCLUDE_DIR})
target_link_libraries(
  gemmsmith_dependencies INTERFACE gemmsmith_fmt gemmsmith_cuda_headers nlohmann_json::nlohmann_json
                                   ${GEMMSMITH_ZSTD_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
