# The package is assembled in python/gimbal of the build tree, so that it can be imported from there.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB native_sources CONFIGURE_DEPENDS native/*.c)
Python_add_library(gimbal_python MODULE WITH_SOABI ${native_sources})
set_target_properties(gimbal_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY gimbal)
target_link_libraries(gimbal_python PRIVATE gimbal_static)
# The stable ABI has buffers since 3.11. Pythons without the GIL, such as 313t, lack it.
if(Python_VERSION VERSION_GREATER_EQUAL 3.11 AND NOT Python_SOABI MATCHES "[0-9]t")
  target_compile_definitions(gimbal_python PRIVATE Py_LIMITED_API=0x030B0000)
endif()
if(SKBUILD_SABI_VERSION)
  set_target_properties(gimbal_python PROPERTIES SUFFIX .abi3.so)
endif()
# Keeps the engine's symbols apart from those of any libgimbal in the same process.
target_link_options(gimbal_python PRIVATE LINKER:--exclude-libs,ALL)

file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     gimbal/*.py gimbal/*.pyi gimbal/py.typed)
foreach(file ${package_files})
  configure_file(${file} ${file} COPYONLY)
endforeach()

# Where ONNX Runtime's package has its C library, onnxruntime-genai looks for it.
file(CREATE_LINK ../../../compat/libonnxruntime.so.1
     ${CMAKE_CURRENT_BINARY_DIR}/gimbal/capi/libonnxruntime.so.1 SYMBOLIC)

if(SKBUILD)
  install(TARGETS onnxruntime LIBRARY DESTINATION gimbal/capi COMPONENT wheel NAMELINK_SKIP)
  install(TARGETS gimbal_python DESTINATION gimbal COMPONENT wheel)
  install(TARGETS gimbal_command DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
endif()
