# Built only where TensorRT 10 or later, the CUDA toolkit and OpenSSL are found. TensorRT_ROOT names
# an SDK that was unpacked elsewhere.

set(hints HINTS ${TensorRT_ROOT} $ENV{TensorRT_ROOT} PATH_SUFFIXES include lib)
find_path(TensorRT_INCLUDE_DIR NvOnnxParser.h ${hints})
find_library(TensorRT_LIBRARY nvinfer ${hints})
find_library(TensorRT_PARSER_LIBRARY nvonnxparser ${hints})
if(NOT TensorRT_INCLUDE_DIR OR NOT TensorRT_LIBRARY OR NOT TensorRT_PARSER_LIBRARY)
  return()
endif()
file(STRINGS ${TensorRT_INCLUDE_DIR}/NvInferVersion.h old_version REGEX "NV_TENSORRT_MAJOR [0-9]( |$)")
if(old_version)
  message(STATUS "The TensorRT provider is left out: it needs TensorRT 10 or later")
  return()
endif()
find_package(CUDAToolkit QUIET)
find_package(OpenSSL QUIET COMPONENTS Crypto)
if(NOT CUDAToolkit_FOUND OR NOT OPENSSL_FOUND)
  message(WARNING "The TensorRT provider is left out: it needs the CUDA toolkit, and OpenSSL's "
                  "headers (libssl-dev)")
  return()
endif()

gimbal_add_provider(tensorrt builder.cpp cache.cpp claim.c device.cpp engine.cpp errors.cpp
                    partition.cpp provider.cpp ranges.cpp settings.cpp
                    ../common/claims.c ../common/options.c ../common/plugin.c)
set_target_properties(gimbal_provider_tensorrt PROPERTIES CXX_STANDARD 17
                                                          INSTALL_RPATH_USE_LINK_PATH ON)
target_include_directories(gimbal_provider_tensorrt SYSTEM PRIVATE ${TensorRT_INCLUDE_DIR}
                                                                   ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(gimbal_provider_tensorrt PRIVATE ${TensorRT_LIBRARY}
                                                       ${TensorRT_PARSER_LIBRARY} OpenSSL::Crypto)
