# For zig.cmake. Zig's archiver is a word after its name, and its linker takes objects as they come.
set(CMAKE_C_CREATE_STATIC_LIBRARY "<CMAKE_AR> ar rcs <TARGET> <OBJECTS>")
set(CMAKE_C_USE_RESPONSE_FILE_FOR_OBJECTS 0)
if(WIN32)
  set(CMAKE_C_LINK_EXECUTABLE
      "<CMAKE_C_COMPILER> <FLAGS> <LINK_FLAGS> <OBJECTS> -o <TARGET> <LINK_LIBRARIES>")
  set(CMAKE_C_CREATE_SHARED_MODULE
      "<CMAKE_C_COMPILER> <LANGUAGE_COMPILE_FLAGS> <LINK_FLAGS> -shared <OBJECTS> -o <TARGET> <LINK_LIBRARIES>")
  set(CMAKE_C_CREATE_SHARED_LIBRARY "${CMAKE_C_CREATE_SHARED_MODULE} -Wl,--out-implib,<TARGET_IMPLIB>")
  set(CMAKE_IMPORT_LIBRARY_PREFIX "")
  set(CMAKE_IMPORT_LIBRARY_SUFFIX .lib) # The name that Microsoft's linker expects
endif()
