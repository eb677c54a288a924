# The package is assembled in python/gimbal of the build tree, so that it can be imported from there.

file(GLOB native_sources CONFIGURE_DEPENDS native/*.c)
if(WIN32 AND CMAKE_CROSSCOMPILING)
  # That Python cannot be run here to ask it. The stable ABI makes its version all the same.
  add_library(gimbal_python MODULE ${native_sources})
  target_include_directories(gimbal_python SYSTEM PRIVATE ${GIMBAL_WINDOWS_PYTHON}/include)
  target_link_libraries(gimbal_python PRIVATE ${GIMBAL_WINDOWS_PYTHON}/libs/python3.lib)
  target_compile_definitions(gimbal_python PRIVATE MS_WIN64)
  set_target_properties(gimbal_python PROPERTIES PREFIX "" SUFFIX .pyd)
  set(Python_VERSION 3.11)
else()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  Python_add_library(gimbal_python MODULE WITH_SOABI ${native_sources})
endif()
set_target_properties(gimbal_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY gimbal)
target_link_libraries(gimbal_python PRIVATE onnxruntime_static)
# The stable ABI has buffers since 3.11. Pythons without the GIL, such as 313t, lack it.
if(Python_VERSION VERSION_GREATER_EQUAL 3.11 AND NOT Python_SOABI MATCHES "[0-9]t")
  target_compile_definitions(gimbal_python PRIVATE Py_LIMITED_API=0x030B0000)
endif()
if(SKBUILD_SABI_VERSION AND NOT WIN32)
  set_target_properties(gimbal_python PROPERTIES SUFFIX .abi3.so)
endif()
# Keeps the engine's symbols apart from those of any libgimbal in the same process.
target_link_options(gimbal_python PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)

file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     gimbal/*.py gimbal/*.pyi gimbal/py.typed gimbal/*.egg-info)
foreach(file ${package_files})
  configure_file(${file} ${file} COPYONLY)
endforeach()

# Where ONNX Runtime's package has its C library, native clients look for it: in `gimbal` once
# `onnxruntime` has been imported, and in the stand-in before.
set(stand_in gimbal/_stand_in/onnxruntime)
foreach(package gimbal ${stand_in})
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${package}/capi)
  if(system STREQUAL linux)
    file(CREATE_LINK ${PROJECT_BINARY_DIR}/compat/libonnxruntime.so.1
         ${CMAKE_CURRENT_BINARY_DIR}/${package}/capi/libonnxruntime.so.1 SYMBOLIC)
  endif()
endforeach()

# The C library, and the plug-ins where it looks for them.
function(install_libraries component package)
  install(TARGETS onnxruntime LIBRARY DESTINATION ${package}/capi COMPONENT ${component} NAMELINK_SKIP
                              RUNTIME DESTINATION ${package}/capi COMPONENT ${component})
  get_target_property(providers gimbal_providers MANUALLY_ADDED_DEPENDENCIES)
  if(providers)
    install(TARGETS ${providers} DESTINATION ${package}/providers COMPONENT ${component})
  endif()
endfunction()

# The component `wheel` is the distribution gimbal-onnx, and `stand_in` is onnxruntime.
if(SKBUILD)
  install(TARGETS gimbal_python DESTINATION gimbal COMPONENT wheel)
  install_libraries(wheel gimbal)
  install_libraries(wheel ${stand_in})

  install(FILES ${stand_in}/__init__.py DESTINATION onnxruntime COMPONENT stand_in)
  install(FILES ../LICENSE DESTINATION ${SKBUILD_METADATA_DIR}/licenses COMPONENT stand_in)
  install_libraries(stand_in onnxruntime)

  set(GIMBAL_BUNDLED_LICENCES "" CACHE PATH "The licences of the libraries that go into the wheels")
  if(GIMBAL_BUNDLED_LICENCES)
    foreach(component wheel stand_in)
      install(DIRECTORY ${GIMBAL_BUNDLED_LICENCES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses
              COMPONENT ${component})
    endforeach()
  endif()
  if(GIMBAL_BUNDLED_LICENCES AND system STREQUAL linux)
    # auditwheel would write a launcher too, but one that `pip install --user` breaks.
    install(TARGETS gimbal_command DESTINATION gimbal/bin COMPONENT wheel)
    install(PROGRAMS launcher.py RENAME gimbal DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
  else()
    install(TARGETS gimbal_command DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
  endif()
endif()
