# What `cmake --install` puts in place. The installed files refer to each other by relative paths.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS gimbal_command gimbal_shared)
install(DIRECTORY include/ TYPE INCLUDE)
if(NOT system STREQUAL linux)
  return()
endif()

install(TARGETS gimbal_static)
install(FILES cli/completion.bash RENAME gimbal
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)

# What the static library needs, in words that both a linker and CMake take.
list(TRANSFORM engine_libraries REPLACE "^Threads::Threads$" pthread OUTPUT_VARIABLE private_libraries)
list(TRANSFORM private_libraries PREPEND -l REGEX "^[^/-]")
list(JOIN private_libraries " " private_flags)

file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/gimbal.pc.in gimbal.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/gimbal.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

configure_package_config_file(cmake/gimbal-config.cmake.in package/gimbal-config.cmake
                              INSTALL_DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/gimbal
                              PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(package/gimbal-config-version.cmake COMPATIBILITY SameMajorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/gimbal)

# The manual is the command's own help, so it takes a command that runs here.
if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(
    OUTPUT gimbal.1
    COMMAND sh ${PROJECT_SOURCE_DIR}/cli/manual.sh $<TARGET_FILE:gimbal_command> gimbal.1
    DEPENDS gimbal_command cli/manual.sh
    VERBATIM)
  add_custom_target(gimbal_manual ALL DEPENDS gimbal.1)
  install(FILES ${PROJECT_BINARY_DIR}/gimbal.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()
