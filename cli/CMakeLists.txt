file(GLOB command_sources CONFIGURE_DEPENDS *.c commands/*.c)
add_executable(gimbal_command ${command_sources})
set_target_properties(gimbal_command PROPERTIES OUTPUT_NAME gimbal
                                                RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(gimbal_command PRIVATE .)
target_link_libraries(gimbal_command PRIVATE gimbal_internal)
