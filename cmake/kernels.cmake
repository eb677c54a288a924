# Compiles the simd folders once per instruction set; appends to engine_objects and engine_targets.

file(GLOB_RECURSE simd_sources CONFIGURE_DEPENDS src/kernels/*.c)
list(FILTER simd_sources INCLUDE REGEX "/src/kernels/.*/simd/")

set(instruction_sets plain)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  list(PREPEND instruction_sets avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  list(PREPEND instruction_sets neon)
endif()
# Plain C needs no test under emulation, and for Windows the tested files are the shipped ones.
if(GIMBAL_TESTS AND NOT WIN32 AND NOT CMAKE_CROSSCOMPILING)
  list(APPEND instruction_sets wide)
  add_compile_definitions(WITH_WIDE_ISA)
endif()

set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(wide_flags -Wno-psabi)
if(NOT GIMBAL_SANITIZE)
  list(APPEND wide_flags -O1)
endif()
# GCC would hoist loads until the sums of a tile no longer fit the registers.
set(neon_flags $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)

foreach(isa ${instruction_sets})
  string(TOUPPER ${isa} upper_case)
  add_library(gimbal_${isa} OBJECT ${simd_sources})
  target_include_directories(gimbal_${isa} PRIVATE src)
  target_compile_definitions(gimbal_${isa} PRIVATE SIMD_${upper_case})
  target_compile_options(gimbal_${isa} PRIVATE ${${isa}_flags})
  list(APPEND engine_objects $<TARGET_OBJECTS:gimbal_${isa}>)
  list(APPEND engine_targets gimbal_${isa})
endforeach()
