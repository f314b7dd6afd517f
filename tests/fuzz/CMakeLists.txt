# NAME_fuzz.cpp becomes the program fuzz_NAME, which scripts/fuzz starts from the files in seeds/NAME.
file(GLOB_RECURSE reader_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tools/workloads/*.cpp
     ${PROJECT_SOURCE_DIR}/tools/report/html/*.cpp ${PROJECT_SOURCE_DIR}/tools/report/labels.cpp)
add_library(gemmsmith_readers STATIC ${reader_sources} no_kernels.cpp $<TARGET_OBJECTS:gemmsmith_objects>)
target_link_libraries(gemmsmith_readers PUBLIC gemmsmith_core)

file(GLOB sources CONFIGURE_DEPENDS *_fuzz.cpp)
foreach(source IN LISTS sources)
  string(REGEX REPLACE ".*/(.+)_fuzz.cpp" "fuzz_\\1" target ${source})
  add_executable(${target} ${source})
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  if(target MATCHES "config|registry")
    target_link_libraries(${target} PRIVATE gemmsmith_config)
  else()
    target_link_libraries(${target} PRIVATE gemmsmith_readers)
  endif()
endforeach()
