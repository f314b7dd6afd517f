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

# gemmsmith_embed_files(RESULT FOLDER HEADER TYPE FUNCTION) generates a source file with the text of FOLDER/*.json.
# FUNCTION, which HEADER declares, returns a TYPE with the name and the text of each.
function(gemmsmith_embed_files result folder header type function)
  file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.json)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  set(rows "")
  foreach(path IN LISTS files)
    cmake_path(GET path STEM name)
    file(READ ${path} text)
    string(APPEND rows "      {\"${name}\", R\"json(${text})json\"},\n")
  endforeach()
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/embedded_files.cpp.in generated/${function}.cpp @ONLY)
  set(${result} ${PROJECT_BINARY_DIR}/generated/${function}.cpp PARENT_SCOPE)
endfunction()
