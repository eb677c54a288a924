# Builds for Windows with Clang and Debian's MinGW, and runs the tests under Wine:
#
#   cmake -B build/windows --toolchain cmake/windows.cmake
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
# Clang 14 leaves the sums of some tiles in memory, which doubles the time of convolutions.
set(CMAKE_C_COMPILER clang-19)
set(CMAKE_C_COMPILER_TARGET x86_64-w64-mingw32)
set(CMAKE_RC_COMPILER x86_64-w64-mingw32-windres)
set(CMAKE_CROSSCOMPILING_EMULATOR wine)

# Windows 10 and its own C library, the UCRT. All else is linked in, so each file works by itself.
set(CMAKE_C_FLAGS_INIT "-D_WIN32_WINNT=0x0a00 -D_UCRT -D__MSVCRT_VERSION__=0xe00")
execute_process(COMMAND x86_64-w64-mingw32-gcc-posix -print-libgcc-file-name OUTPUT_VARIABLE libgcc)
get_filename_component(libgcc_folder "${libgcc}" DIRECTORY)
set(CMAKE_C_STANDARD_LIBRARIES "-lucrt -l:libwinpthread.a" CACHE STRING "")
# What tools/windows/fetch-libraries has put there, if anything.
get_filename_component(libraries ${CMAKE_CURRENT_LIST_DIR}/../build/windows-libraries ABSOLUTE)
string(APPEND CMAKE_C_FLAGS_INIT " -isystem \"${libraries}/include\"")
set(GIMBAL_WINDOWS_PYTHON ${libraries}/packages CACHE PATH "A Python for Windows, 3.11 or later")

foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT
      "-fuse-ld=lld -static-libgcc -L${libgcc_folder} -L\"${libraries}/lib\" -Wl,-Xlink=-nodefaultlib")
endforeach()
