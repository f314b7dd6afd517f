# gemmsmith_sources(RESULT FOLDERS [EXCEPT SUBFOLDER...]) lists the C++ sources under a list of folders.
function(gemmsmith_sources result folders)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" EXCEPT)
  list(TRANSFORM folders APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(
    GLOB_RECURSE sources CONFIGURE_DEPENDS
    RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
    ${patterns})
  foreach(subfolder IN LISTS arg_EXCEPT)
    list(FILTER sources EXCLUDE REGEX "^${subfolder}/")
  endforeach()

  # The host backend's arithmetic and the hash are too slow to test with unless they are optimised.
  if(NOT CMAKE_BUILD_TYPE MATCHES "Rel")
    set(compute_sources ${sources})
    list(FILTER compute_sources INCLUDE REGEX "/(host_[^/]*|hash.cpp)$")
    list(FILTER compute_sources EXCLUDE REGEX "_test\\.cpp$")
    set_source_files_properties(${compute_sources} PROPERTIES COMPILE_OPTIONS -O2)
  endif()
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# Generates a source file that holds the text of configs/devices/*.json.
function(gemmsmith_embed_devices result)
  file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/configs/devices/*.json)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  set(device_rows "")
  foreach(path IN LISTS files)
    cmake_path(GET path STEM name)
    file(READ ${path} text)
    string(APPEND device_rows "      {\"${name}\", R\"json(${text})json\"},\n")
  endforeach()
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/device_files.cpp.in generated/device_files.cpp @ONLY)
  set(${result} ${PROJECT_BINARY_DIR}/generated/device_files.cpp PARENT_SCOPE)
endfunction()
