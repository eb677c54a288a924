# One provider, linked with each of three drivers. The kernels go in as text.

file(GLOB kernel_files CONFIGURE_DEPENDS kernels/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_files})
set(kernel_texts "")
foreach(file ${kernel_files})
  get_filename_component(name ${file} NAME_WE)
  file(READ ${file} bytes HEX)
  string(REGEX REPLACE ".." "0x\\0," bytes ${bytes})
  string(APPEND kernel_texts "const char ${name}_source[] = {${bytes}0};\n")
endforeach()
file(CONFIGURE OUTPUT kernel_texts.c CONTENT "${kernel_texts}")

file(GLOB gpu_sources CONFIGURE_DEPENDS *.c operators/*.c)
add_library(gimbal_gpu OBJECT ${gpu_sources} ../common/options.c ../common/plugin.c
                              ${CMAKE_CURRENT_BINARY_DIR}/kernel_texts.c)
target_include_directories(gimbal_gpu PUBLIC ${PROJECT_SOURCE_DIR}/include ..)

foreach(driver opencl cuda rocm)
  gimbal_add_provider(${driver} drivers/${driver}.c)
  target_link_libraries(gimbal_provider_${driver} PRIVATE gimbal_gpu)
endforeach()

if(GIMBAL_TESTS)
  add_library(gimbal_provider_recording MODULE ${PROJECT_SOURCE_DIR}/tests/gpu/recording_driver.c)
  target_link_libraries(gimbal_provider_recording PRIVATE gimbal_gpu Threads::Threads
                                                          ${CMAKE_DL_LIBS})
endif()
