# Each tests/c/test_NAME.c is a cmocka program, and each bench/c/NAME.c a micro-benchmark.

file(GLOB test_sources CONFIGURE_DEPENDS tests/c/test_*.c)
if(NOT wide IN_LIST instruction_sets)
  list(FILTER test_sources EXCLUDE REGEX "/test_amx.c$") # The model of AMX comes with that set
endif()
add_library(gimbal_cmocka INTERFACE)
if(WIN32)
  list(FILTER test_sources EXCLUDE REGEX "/test_mapping.c$") # It is about signals
  list(APPEND test_sources tests/windows/test_windows.c)
  target_include_directories(gimbal_cmocka INTERFACE tests/windows)
else()
  find_library(CMOCKA_LIBRARY cmocka REQUIRED)
  target_link_libraries(gimbal_cmocka INTERFACE ${CMOCKA_LIBRARY})
endif()
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
  target_link_libraries(${name} PRIVATE gimbal_internal gimbal_cmocka)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

if(WIN32)
  add_custom_command(
    OUTPUT throw.obj
    COMMAND ${CMAKE_C_COMPILER} --target=x86_64-pc-windows-msvc -O1 -c
            ${PROJECT_SOURCE_DIR}/tests/windows/throw.cpp -o throw.obj
    DEPENDS tests/windows/throw.cpp
    VERBATIM)
  add_library(operators MODULE tests/operators/library.c ${PROJECT_BINARY_DIR}/throw.obj)
  set_target_properties(operators PROPERTIES PREFIX "")
  target_include_directories(operators PRIVATE compat include src)
  target_link_options(operators PRIVATE LINKER:-Xlink=-export:RegisterCustomOps)
endif()

file(GLOB bench_sources CONFIGURE_DEPENDS bench/c/*.c)
foreach(source ${bench_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${source})
  set_target_properties(bench_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY bench)
  target_link_libraries(bench_${name} PRIVATE gimbal_internal)
endforeach()
