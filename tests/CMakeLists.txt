find_package(Catch2 REQUIRED)

# Optimising Catch2's macros takes longer than running them.
add_compile_options(-O0)

gemmsmith_sources(support_sources support)
add_library(gemmsmith_test_support STATIC ${support_sources})
target_link_libraries(gemmsmith_test_support PUBLIC gemmsmith_tools Catch2::Catch2)
# Both versions may be installed, so the headers that can be found do not tell which one is linked.
target_compile_definitions(gemmsmith_test_support PUBLIC GS_CATCH2_MAJOR=${Catch2_VERSION_MAJOR})
set_source_files_properties(support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(support/paths.cpp PROPERTIES COMPILE_DEFINITIONS
                                                         GEMMSMITH_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# Cases tagged [gpu] are a CTest test of their own, so that its summary shows them as skipped.
function(gemmsmith_add_test name sources)
  add_executable(test_${name} ${sources})
  target_link_libraries(test_${name} PRIVATE gemmsmith_test_support)
  foreach(source IN LISTS sources)
    file(STRINGS ${source} gpu_cases REGEX "\\[gpu\\]|ON_BOTH_DEVICES|ON_EVERY_FAMILY")
    if(gpu_cases)
      add_test(NAME ${name} COMMAND test_${name} ~[gpu])
      add_test(NAME ${name}_gpu COMMAND test_${name} [gpu])
      set_tests_properties(${name}_gpu PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED.*no CUDA device")
      return()
    endif()
  endforeach()
  add_test(NAME ${name} COMMAND test_${name})
endfunction()

# The folders mirror the source. Each one with tests is a program: runtime/ops/moe becomes test_moe.
file(GLOB_RECURSE folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(TRANSFORM folders REPLACE "/[^/]*$" "")
list(REMOVE_DUPLICATES folders)
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  cmake_path(GET folder FILENAME name)
  gemmsmith_add_test(${name} "${sources}")
endforeach()

# Other builds compile these. This target is never built: it gives clang-tidy their flags.
file(GLOB other_sources CONFIGURE_DEPENDS cli/samples/*.cpp fuzz/*.cpp install/*.c install/*.cpp)
add_library(gemmsmith_lint_only OBJECT EXCLUDE_FROM_ALL ${other_sources})
target_link_libraries(gemmsmith_lint_only PRIVATE gemmsmith_tools)
set_target_properties(gemmsmith_lint_only PROPERTIES UNITY_BUILD OFF)
