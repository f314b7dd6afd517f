cmake_minimum_required(VERSION 3.22)
project(
  gemmsmith
  VERSION 0.1.0
  DESCRIPTION "Tuned and verified GEMM and MoE kernels for LLM inference"
  LANGUAGES C CXX)

set(tests_by_default OFF)
if(PROJECT_IS_TOP_LEVEL)
  find_package(Catch2 QUIET)
  set(tests_by_default ${Catch2_FOUND})
endif()
option(GEMMSMITH_BUILD_TESTS "Build the tests, which need Catch2" ${tests_by_default})
option(GEMMSMITH_BUILD_FUZZERS "Build the libFuzzer programs of tests/fuzz, which need Clang" OFF)
option(GEMMSMITH_INSTALL "Add the rules for cmake --install" ${PROJECT_IS_TOP_LEVEL})
option(GEMMSMITH_WARNINGS_AS_ERRORS "Fail on a compiler warning" OFF)
set(GEMMSMITH_SANITIZERS "" CACHE STRING "The value of -fsanitize, such as address,undefined")
option(GEMMSMITH_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

# Most of a file's compile time goes to the headers that all files share.
if(CMAKE_BUILD_TYPE MATCHES "Rel" AND NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
if(NOT DEFINED CMAKE_UNITY_BUILD_BATCH_SIZE)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 32)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
add_compile_options(-Wall -Wextra $<$<BOOL:${GEMMSMITH_WARNINGS_AS_ERRORS}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  # It suspects every function that takes a temporary and returns a reference.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-dangling-reference>)
endif()
# An engine's project may name no build type, and must still get a fast `run`.
add_compile_options("$<$<OR:$<CONFIG:Release>,$<CONFIG:>>:-O2;-ftree-vectorize>")
if(GEMMSMITH_SANITIZERS)
  add_compile_options(-fsanitize=${GEMMSMITH_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${GEMMSMITH_SANITIZERS})
endif()
if(GEMMSMITH_BUILD_FUZZERS)
  add_compile_options(-fsanitize=fuzzer-no-link)
  add_link_options(-fsanitize=fuzzer-no-link)
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/sources.cmake)

# What the generator shares with the runtime: knobs, device descriptions and the registry format.
set(core_folders runtime/base runtime/hardware runtime/registry)
gemmsmith_sources(core_sources "${core_folders}")
gemmsmith_embed_files(device_list configs/devices runtime/hardware/device_files.h DeviceFile device_files)
add_library(gemmsmith_core STATIC ${core_sources} ${device_list})
target_include_directories(gemmsmith_core PUBLIC . runtime/include)
target_compile_definitions(gemmsmith_core PUBLIC GEMMSMITH_VERSION="${PROJECT_VERSION}")
target_link_libraries(gemmsmith_core PUBLIC gemmsmith_dependencies)
# Loading a large cache is mostly lexing, which a unity batch inlines too little of.
set_source_files_properties(runtime/base/json.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

gemmsmith_sources(config_sources cubin_gen/config)
add_library(gemmsmith_config STATIC ${config_sources})
target_link_libraries(gemmsmith_config PUBLIC gemmsmith_core)

# The part of the command line that both programs use. It cannot use the runtime, which embeds the generator's output.
set(command_line_sources options/command options/common_options options/kernel_filter options/parser report/console)
list(TRANSFORM command_line_sources REPLACE ".+" "tools/\\0.cpp")
add_library(gemmsmith_command_line STATIC ${command_line_sources})
target_link_libraries(gemmsmith_command_line PUBLIC gemmsmith_config PRIVATE CLI11::CLI11)

gemmsmith_sources(compiler_sources cubin_gen/compiler)
add_executable(gemmsmith-gen tools/gen/main.cpp ${compiler_sources})
target_link_libraries(gemmsmith-gen PRIVATE gemmsmith_command_line ${GEMMSMITH_NVRTC_LIBRARY})

include(cmake/registry.cmake)

gemmsmith_sources(runtime_sources runtime EXCEPT ${core_folders})
add_library(gemmsmith_objects OBJECT ${runtime_sources})
target_link_libraries(gemmsmith_objects PUBLIC gemmsmith_core)
target_include_directories(gemmsmith_objects SYSTEM PRIVATE ${GEMMSMITH_SPDLOG_INCLUDE_DIR})
set_source_files_properties(runtime/runner/log.cpp PROPERTIES COMPILE_DEFINITIONS SPDLOG_FMT_EXTERNAL
                                                              SKIP_UNITY_BUILD_INCLUSION ON)

# The runtime with its internals visible, for the programs and the tests. They read the kernels from the shared library,
# so that an installation holds them once.
add_library(gemmsmith_runtime STATIC $<TARGET_OBJECTS:gemmsmith_objects>)
target_link_libraries(gemmsmith_runtime PUBLIC gemmsmith_core PRIVATE gemmsmith)

add_library(gemmsmith SHARED $<TARGET_OBJECTS:gemmsmith_objects>)
add_library(gemmsmith::gemmsmith ALIAS gemmsmith)
target_include_directories(gemmsmith PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(gemmsmith PRIVATE gemmsmith_core gemmsmith_registry)
target_link_options(gemmsmith PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(gemmsmith PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

gemmsmith_sources(tools_sources tools EXCEPT tools/gen)
list(REMOVE_ITEM tools_sources ${command_line_sources} tools/cli/main.cpp)
gemmsmith_embed_files(family_list configs/families tools/workloads/family/files.h FamilyFile family_files)
set_source_files_properties(${family_list} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(gemmsmith_tools STATIC ${tools_sources} ${family_list})
target_link_libraries(gemmsmith_tools PUBLIC gemmsmith_command_line gemmsmith_runtime PRIVATE ${GEMMSMITH_PCRE2_LIBRARY})
target_include_directories(gemmsmith_tools SYSTEM PRIVATE ${GEMMSMITH_PCRE2_INCLUDE_DIR})

add_executable(gemmsmith_cli tools/cli/main.cpp)
target_link_libraries(gemmsmith_cli PRIVATE gemmsmith_tools)
set_target_properties(gemmsmith_cli PROPERTIES OUTPUT_NAME gemmsmith EXPORT_NAME cli)
set_target_properties(gemmsmith-gen PROPERTIES EXPORT_NAME gen)
add_executable(gemmsmith::cli ALIAS gemmsmith_cli)
add_executable(gemmsmith::gen ALIAS gemmsmith-gen)

# CMake would otherwise leave room for the installed run path in empty entries, which name the current folder.
set_target_properties(gemmsmith gemmsmith_cli gemmsmith-gen PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                                                                       INSTALL_RPATH_USE_LINK_PATH ON)
# The first is where a build folder and a wheel have the library.
file(RELATIVE_PATH lib_from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(TARGET gemmsmith_cli APPEND PROPERTY INSTALL_RPATH $ORIGIN/../lib $ORIGIN/${lib_from_bin})

# Only the runtime is on an engine's path. Optimising the programs as hard would add minutes to the build.
foreach(target gemmsmith_config gemmsmith_command_line gemmsmith-gen gemmsmith_tools)
  target_compile_options(${target} PRIVATE $<$<OR:$<CONFIG:Release>,$<CONFIG:>>:-O1>)
endforeach()

if(GEMMSMITH_INSTALL)
  include(cmake/install.cmake)
endif()

if(GEMMSMITH_BUILD_EXAMPLES)
  file(GLOB example_sources CONFIGURE_DEPENDS examples/*.c examples/*.cpp)
  foreach(source IN LISTS example_sources)
    cmake_path(GET source STEM name)
    add_executable(example_${name} ${source})
    target_link_libraries(example_${name} PRIVATE gemmsmith::gemmsmith gemmsmith_cuda_headers Threads::Threads
                                                  nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS} m)
  endforeach()
  foreach(name host_overhead lossless permute_bandwidth)
    add_executable(benchmark_${name} EXCLUDE_FROM_ALL benchmarks/${name}.cpp)
    target_include_directories(benchmark_${name} PRIVATE examples)
    target_link_libraries(benchmark_${name} PRIVATE gemmsmith::gemmsmith gemmsmith_cuda_headers ${CMAKE_DL_LIBS})
  endforeach()
endif()

if(GEMMSMITH_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(GEMMSMITH_BUILD_FUZZERS)
  add_subdirectory(tests/fuzz)
endif()
