# The top level of a wheel's build. With -Dgemmsmith_ROOT=PREFIX it packs that installation instead of building one.
cmake_minimum_required(VERSION 3.22)
project(gemmsmith_python LANGUAGES CXX)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

if(gemmsmith_ROOT)
  find_package(gemmsmith REQUIRED PATHS ${gemmsmith_ROOT} NO_DEFAULT_PATH)
else()
  add_subdirectory(.. gemmsmith EXCLUDE_FROM_ALL)
  # Nothing in a wheel names a folder of the machine that built it.
  set_target_properties(gemmsmith PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "")
  set_target_properties(gemmsmith_cli PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../lib")
endif()

file(GLOB binding_sources CONFIGURE_DEPENDS binding/*.cpp)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS ${binding_sources})
target_compile_features(_core PRIVATE cxx_std_20)
target_compile_options(_core PRIVATE -Wall -Wextra)
target_link_libraries(_core PRIVATE gemmsmith::gemmsmith)
# The second is a conda environment's lib folder: its PyTorch cannot be imported after the system's older libstdc++.
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/../../..")
add_dependencies(_core gemmsmith::cli)

install(TARGETS _core DESTINATION gemmsmith)
install(PROGRAMS $<TARGET_FILE:gemmsmith::cli> DESTINATION gemmsmith/bin)
# A wheel cannot hold links, so the library goes in once, under the name that the loader asks for.
install(FILES $<TARGET_FILE:gemmsmith::gemmsmith> DESTINATION gemmsmith/lib
        RENAME $<TARGET_SONAME_FILE_NAME:gemmsmith::gemmsmith>)
