# Builds for Apple's processors with Zig's Clang, which brings the headers of macOS:
#
#   cmake -B build/macos --toolchain cmake/macos.cmake -DZIG=PATH
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ZIG)
set(CMAKE_C_COMPILER ${ZIG} cc -target aarch64-macos.13.0)
set(CMAKE_C_FLAGS_INIT "-g0 -fno-sanitize=undefined") # Zig has both on unasked
set(CMAKE_CXX_COMPILER ${ZIG} c++ -target aarch64-macos.13.0)
set(CMAKE_CXX_FLAGS_INIT ${CMAKE_C_FLAGS_INIT})
# CMake's probes would have Zig compile all of libc++, which only libonnxruntime needs.
set(CMAKE_CXX_COMPILER_ID_RUN TRUE)
set(CMAKE_CXX_COMPILER_FORCED TRUE)
set(CMAKE_CXX_COMPILE_OPTIONS_PIC -fPIC)
set(CMAKE_CXX_COMPILE_OPTIONS_VISIBILITY -fvisibility=)
set(CMAKE_MODULE_LINKER_FLAGS_INIT -shared) # Zig ignores -bundle
set(CMAKE_AR ${ZIG} CACHE FILEPATH "")
set(CMAKE_INSTALL_NAME_TOOL install_name_tool CACHE FILEPATH "") # Only installing would need it
set(CMAKE_C_CREATE_STATIC_LIBRARY "<CMAKE_AR> ar qcs <TARGET> <OBJECTS>")
set(CMAKE_CXX_CREATE_STATIC_LIBRARY ${CMAKE_C_CREATE_STATIC_LIBRARY})
