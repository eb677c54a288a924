# One provider, linked with each of three drivers. The kernels go in as text.

file(GLOB kernel_files CONFIGURE_DEPENDS kernels/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_files})
set(kernel_texts "")
set(kernel_names "")
set(kernel_list "")
foreach(file ${kernel_files})
  get_filename_component(name ${file} NAME_WE)
  file(READ ${file} bytes HEX)
  string(REGEX REPLACE ".." "0x\\0," bytes ${bytes})
  string(APPEND kernel_texts "const char ${name}_source[] = {${bytes}0};\n")
  string(APPEND kernel_names "extern const char ${name}_source[];\n")
  string(APPEND kernel_list "{\"gimbal_${name}\", ${name}_source},\n")
endforeach()
file(CONFIGURE OUTPUT kernel_texts.c
     CONTENT "${kernel_texts}const char *const kernel_files[][2] = {${kernel_list}};\n")
file(CONFIGURE OUTPUT kernel_texts.h CONTENT "${kernel_names}")

file(GLOB gpu_sources CONFIGURE_DEPENDS *.c operators/*.c)
set(tables "")
foreach(file ${gpu_sources})
  file(STRINGS ${file} lines REGEX "^const Operator [a-z0-9_]+\\[\\]")
  string(REGEX MATCHALL "[a-z0-9_]+_operators" names "${lines}")
  list(APPEND tables ${names})
endforeach()
list(FILTER tables EXCLUDE REGEX "^(elementwise|movement|product|row)_operators$")
list(TRANSFORM tables REPLACE ".+" "extern const Operator \\0[]@end@\n" OUTPUT_VARIABLE declarations)
list(JOIN declarations "" declarations)
list(APPEND tables NULL)
list(JOIN tables ", " tables)
set(end ";")
file(CONFIGURE OUTPUT further_tables.c CONTENT "#include \"gpu/operators/operators.h\"
${declarations}const Operator *const further_tables[] = {${tables}};\n")

add_library(gimbal_gpu OBJECT ${gpu_sources} ../common/options.c ../common/plugin.c
            ${CMAKE_CURRENT_BINARY_DIR}/kernel_texts.c ${CMAKE_CURRENT_BINARY_DIR}/further_tables.c)
target_include_directories(gimbal_gpu PUBLIC ${PROJECT_SOURCE_DIR}/include ..
                                             ${CMAKE_CURRENT_BINARY_DIR})
# OWN_ARGUMENTS keeps any struct in an array of longs.
target_compile_options(gimbal_gpu PUBLIC -fno-strict-aliasing)
target_link_libraries(gimbal_gpu PUBLIC m)

file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.c)
gimbal_add_provider(cuda ${cuda_sources})
gimbal_add_provider(opencl drivers/opencl.c)
gimbal_add_provider(rocm drivers/rocm.c)
foreach(driver cuda opencl rocm)
  target_link_libraries(gimbal_provider_${driver} PRIVATE gimbal_gpu)
endforeach()

if(GIMBAL_TESTS)
  add_library(gimbal_provider_recording MODULE ${PROJECT_SOURCE_DIR}/tests/gpu/recording_driver.c)
  target_link_libraries(gimbal_provider_recording PRIVATE gimbal_gpu Threads::Threads
                                                          ${CMAKE_DL_LIBS})
endif()
