# Nothing installed names the prefix, so the tree can be moved.
include(CMakePackageConfigHelpers)

install(TARGETS gemmsmith gemmsmith_cli gemmsmith-gen EXPORT gemmsmith)
install(DIRECTORY runtime/include/gemmsmith TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

# gemmsmith-gen looks for the kernel sources here, from its own place.
cmake_path(SET data_dir NORMALIZE ${CMAKE_INSTALL_BINDIR}/../share/gemmsmith)
install(DIRECTORY kernels configs DESTINATION ${data_dir})

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gemmsmith)
install(EXPORT gemmsmith NAMESPACE gemmsmith:: FILE gemmsmithConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(generated/gemmsmithConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/generated/gemmsmithConfigVersion.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH include_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/gemmsmith.pc.in generated/gemmsmith.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/generated/gemmsmith.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
