# Built with Gimbal, or by itself against an installed one.
cmake_minimum_required(VERSION 3.18)
project(classify LANGUAGES C)

add_executable(classify classify.c)
add_library(example_operators MODULE operators.c) # Needs only the headers
if(TARGET gimbal_static)
  target_link_libraries(classify PRIVATE gimbal_static)
else()
  find_package(gimbal REQUIRED)
  target_link_libraries(classify PRIVATE gimbal::gimbal)
endif()
target_include_directories(example_operators PRIVATE $<TARGET_PROPERTY:classify,INCLUDE_DIRECTORIES>)
