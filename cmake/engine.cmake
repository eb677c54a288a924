# The engine, as gimbal_internal (every symbol, for tests), gimbal_shared and gimbal_static.

file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER engine_sources EXCLUDE REGEX "/src/kernels/.*/simd/|/src/platform/(linux|macos|posix|windows)/")
foreach(folder ${system_folders})
  file(GLOB system_sources CONFIGURE_DEPENDS src/platform/${folder}/*.c)
  list(APPEND engine_sources ${system_sources})
endforeach()

# The registry learns of each `const Operator NAME_operators[]` through families.inc.
set(families "")
foreach(source ${engine_sources})
  if(source MATCHES "/src/ops/")
    file(STRINGS ${source} tables REGEX "^const Operator [a-z0-9_]+_operators")
    string(REGEX MATCHALL "[a-z0-9_]+_operators" tables "${tables}")
    foreach(table ${tables})
      string(APPEND families "FAMILY(${table})\n")
    endforeach()
  endif()
endforeach()
file(CONFIGURE OUTPUT generated/families.inc CONTENT "${families}")

file(GLOB_RECURSE packing_sources CONFIGURE_DEPENDS src/kernels/*.[ch] src/ops/*.[ch]
     src/weights/*.[ch] src/exec/program.c)
add_custom_command(
  OUTPUT generated/source_digest.h
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${packing_sources}" -DOUTPUT=generated/source_digest.h -P
          ${PROJECT_SOURCE_DIR}/cmake/source_digest.cmake
  DEPENDS ${packing_sources}
  VERBATIM)

add_library(gimbal_objects OBJECT ${engine_sources} generated/source_digest.h)
target_include_directories(gimbal_objects PRIVATE src include ${PROJECT_BINARY_DIR}/generated)
set_source_files_properties(src/api/error.c PROPERTIES
                            COMPILE_DEFINITIONS GIMBAL_VERSION="${PROJECT_VERSION}")
set(engine_objects $<TARGET_OBJECTS:gimbal_objects>)
set(engine_targets gimbal_objects)
set(engine_libraries ${system_libraries})
include(cmake/kernels.cmake)
include(cmake/optional_libraries.cmake)

add_library(gimbal_internal STATIC EXCLUDE_FROM_ALL ${engine_objects})
target_include_directories(gimbal_internal INTERFACE src include)
target_link_libraries(gimbal_internal INTERFACE ${engine_libraries})

add_library(gimbal_shared SHARED ${engine_objects})
set_target_properties(gimbal_shared PROPERTIES OUTPUT_NAME gimbal SOVERSION 0)
target_include_directories(gimbal_shared INTERFACE include)
target_link_libraries(gimbal_shared PRIVATE ${engine_libraries})

# Where the linker can, one object with its hidden symbols made local, so that internal names cannot
# clash with a user's. Elsewhere the static library is for the front ends alone.
if(system STREQUAL linux)
  add_custom_command(
    OUTPUT gimbal.o
    COMMAND ${CMAKE_LINKER} -r ${engine_objects} -o gimbal.o
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden gimbal.o
    DEPENDS ${engine_targets} ${engine_objects}
    COMMAND_EXPAND_LISTS VERBATIM)
  add_library(gimbal_static STATIC ${PROJECT_BINARY_DIR}/gimbal.o)
  set_target_properties(gimbal_static PROPERTIES OUTPUT_NAME gimbal LINKER_LANGUAGE C)
else()
  add_library(gimbal_static STATIC ${engine_objects})
endif()
target_include_directories(gimbal_static INTERFACE include)
target_link_libraries(gimbal_static INTERFACE ${engine_libraries})

# The functions of platform/host.h, which the static library hides from the front ends.
list(FILTER engine_sources INCLUDE REGEX "/src/platform/[a-z]+/host.c$")
add_library(gimbal_host OBJECT ${engine_sources})
target_include_directories(gimbal_host PUBLIC src)
