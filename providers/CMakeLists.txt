# The plug-ins. Each is built on the public headers alone, and opens its vendor's libraries itself.

include(GNUInstallDirs)

# gimbal_add_provider(NAME SOURCE...) makes the target gimbal_provider_NAME.
function(gimbal_add_provider name)
  set(target gimbal_provider_${name})
  add_library(${target} MODULE ${ARGN})
  add_dependencies(gimbal_providers ${target})
  set_target_properties(${target} PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/providers)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include
                                               ${PROJECT_SOURCE_DIR}/providers)
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  install(TARGETS ${target} DESTINATION lib/gimbal)
  if(GIMBAL_PYTHON)
    set(package ${PROJECT_BINARY_DIR}/python/gimbal/providers)
    add_custom_command(TARGET ${target} POST_BUILD
                       COMMAND ${CMAKE_COMMAND} -E make_directory ${package}
                       COMMAND ${CMAKE_COMMAND} -E create_symlink
                               ../../../providers/$<TARGET_FILE_NAME:${target}>
                               ${package}/$<TARGET_FILE_NAME:${target}>)
  endif()
endfunction()

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list ${lists})
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
