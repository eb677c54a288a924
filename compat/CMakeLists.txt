# libonnxruntime.so: ONNX Runtime's binary interface on top of gimbal.h.

file(GLOB sources CONFIGURE_DEPENDS *.c custom_ops/*.c)
add_library(onnxruntime_objects OBJECT ${sources})
target_include_directories(onnxruntime_objects PUBLIC . ../include ../src)
if(WIN32)
  target_sources(onnxruntime_objects PRIVATE windows/exceptions.c)
  set_source_files_properties(windows/exceptions.c PROPERTIES COMPILE_OPTIONS -fms-extensions)
else()
  target_sources(onnxruntime_objects PRIVATE posix/exceptions.cpp)
  target_compile_options(onnxruntime_objects PRIVATE -fexceptions)
endif()

# For the Python module, which hands libraries of operators the same table.
add_library(onnxruntime_static STATIC EXCLUDE_FROM_ALL)
target_link_libraries(onnxruntime_static PUBLIC onnxruntime_objects gimbal_static gimbal_host)

add_library(onnxruntime SHARED)
target_link_libraries(onnxruntime PRIVATE onnxruntime_objects gimbal_static gimbal_host)

# On Windows, programs ask for the first exports by number, and the linker numbers them by name.
if(WIN32)
  install(TARGETS onnxruntime DESTINATION lib/gimbal/compat COMPONENT compat EXCLUDE_FROM_ALL)
  return()
elseif(APPLE)
  set_target_properties(onnxruntime PROPERTIES SOVERSION 1)
  install(TARGETS onnxruntime DESTINATION lib/gimbal/compat COMPONENT compat EXCLUDE_FROM_ALL)
  return()
endif()

# Clients that were linked to any release up to 1.${newest} load, and then ask for an API version.
set(newest 40)

# A client records the ELF version of the release that it was linked to. With an empty node for
# each release, and the symbols left unversioned, the loader accepts them all in silence.
set(nodes "")
foreach(minor RANGE 1 ${newest})
  foreach(patch RANGE 0 5)
    string(APPEND nodes "VERS_1.${minor}.${patch} {};\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT versions.map CONTENT "${nodes}")
set(version_script ${CMAKE_CURRENT_BINARY_DIR}/versions.map)

target_link_options(onnxruntime PRIVATE LINKER:--version-script=${version_script}
                    LINKER:--exclude-libs,ALL)
if(NOT GIMBAL_SANITIZE)
  target_link_options(onnxruntime PRIVATE LINKER:--no-undefined)
endif()
set_target_properties(onnxruntime PROPERTIES SOVERSION 1 LINK_DEPENDS ${version_script})

# Older releases had their whole number in the library's name.
foreach(minor RANGE 4 19)
  foreach(patch RANGE 0 3)
    file(CREATE_LINK libonnxruntime.so.1
         ${CMAKE_CURRENT_BINARY_DIR}/libonnxruntime.so.1.${minor}.${patch} SYMBOLIC)
  endforeach()
endforeach()

# In a folder of its own, so that it never shadows an installed ONNX Runtime unasked.
install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/ DESTINATION lib/gimbal/compat
        COMPONENT compat EXCLUDE_FROM_ALL
        FILES_MATCHING PATTERN "libonnxruntime.so*" PATTERN CMakeFiles EXCLUDE)
