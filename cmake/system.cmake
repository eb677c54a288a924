# What depends on the operating system. Sets `system` (linux, macos or windows), `system_folders`,
# which are those of src/platform that the build takes, and `system_libraries`.

if(WIN32)
  # GCC cannot align the stack for AVX there, and Microsoft's compiler has no vector extensions.
  if(NOT CMAKE_C_COMPILER_ID STREQUAL Clang OR NOT MINGW)
    message(FATAL_ERROR "Building for Windows takes Clang with MinGW's headers; see docs/systems.md")
  endif()
  set(system_folders windows)
  set(system_libraries bcrypt)
  # As on Linux. Windows would give the main thread 1 MB.
  string(APPEND CMAKE_EXE_LINKER_FLAGS " -Wl,--stack,8388608")
  # A program finds a DLL beside itself.
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  # The names that Microsoft's tools would give.
  set(CMAKE_SHARED_LIBRARY_PREFIX "")
  set(CMAKE_IMPORT_LIBRARY_PREFIX "")
  set(CMAKE_IMPORT_LIBRARY_SUFFIX .lib)
else()
  string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
  string(REPLACE darwin macos system ${system})
  set(system_folders ${system} posix)
  find_package(Threads REQUIRED)
  set(system_libraries Threads::Threads m ${CMAKE_DL_LIBS})
endif()

list(GET system_folders 0 system)
if(NOT EXISTS ${PROJECT_SOURCE_DIR}/src/platform/${system})
  message(FATAL_ERROR "src/platform has no folder for ${CMAKE_SYSTEM_NAME}")
endif()
if(NOT system STREQUAL linux)
  string(APPEND CMAKE_C_FLAGS " -include \"${PROJECT_SOURCE_DIR}/src/platform/${system}/libc.h\"")
endif()
if(APPLE)
  add_compile_definitions(_DARWIN_C_SOURCE)
endif()
