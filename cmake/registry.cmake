# Compiles the kernel configs with gemmsmith-gen, and embeds the registry in the library gemmsmith_registry.

set(GEMMSMITH_EXTRA_CONFIGS "" CACHE STRING "Kernel configs to embed beside those of configs/kernels")
set(GEMMSMITH_ARCHITECTURES "" CACHE STRING "Embed only the kernels for these, such as sm_90;sm_90a (default: all)")
set(GEMMSMITH_CUBIN_CACHE ${PROJECT_BINARY_DIR}/cubin-cache CACHE PATH "Where compiled cubins are kept; builds can share it")

# gemmsmith-gen finds both from its own place.
file(MAKE_DIRECTORY ${GEMMSMITH_CUBIN_CACHE} ${PROJECT_BINARY_DIR}/share/gemmsmith)
file(CREATE_LINK ${GEMMSMITH_CUBIN_CACHE} ${PROJECT_BINARY_DIR}/share/gemmsmith/cubin-cache SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/kernels ${PROJECT_BINARY_DIR}/share/gemmsmith/kernels SYMBOLIC)

file(GLOB kernel_configs CONFIGURE_DEPENDS configs/kernels/*.json)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS kernels/*)
list(APPEND kernel_configs ${GEMMSMITH_EXTRA_CONFIGS})
set(generator_options "")
if(GEMMSMITH_ARCHITECTURES)
  list(JOIN GEMMSMITH_ARCHITECTURES , architectures)
  set(generator_options --where arch=${architectures})
elseif(cuda_version LESS 12080)
  message(STATUS "The kernels for Blackwell are left out: they need CUDA 12.8")
  set(generator_options --where arch=sm_8*,sm_9*)
endif()

# The configs are fitted to NVRTC 13.0. With another, a tile may spill: it is still right, and tuning passes it over.
if(NOT cuda_version EQUAL 13000)
  list(APPEND generator_options --allow-slow)
endif()

set(registry ${PROJECT_BINARY_DIR}/generated/builtin.registry)
add_custom_command(
  OUTPUT ${registry}
  COMMAND gemmsmith-gen ${kernel_configs} ${generator_options} -o ${registry}
  DEPENDS gemmsmith-gen ${kernel_configs} ${kernel_sources}
  COMMENT "Compiling the kernels"
  USES_TERMINAL VERBATIM)

set(registry_source ${PROJECT_BINARY_DIR}/generated/builtin_registry.cpp)
configure_file(${CMAKE_CURRENT_LIST_DIR}/builtin_registry.cpp.in ${registry_source} @ONLY)
set_source_files_properties(${registry_source} PROPERTIES OBJECT_DEPENDS ${registry} SKIP_UNITY_BUILD_INCLUSION ON)
add_library(gemmsmith_registry OBJECT ${registry_source})
target_include_directories(gemmsmith_registry PRIVATE runtime/include)
# Link-time optimisation would part the assembler's labels from their users.
set_target_properties(gemmsmith_registry PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
