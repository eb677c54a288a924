# The optional libraries of src/ops/text and src/formats; appends to engine_libraries. Whatever needs
# an absent one is refused with its name.

option(GIMBAL_OPTIONAL_LIBRARIES "Use the libraries for text, images and .npz where they are found" ON)

# Linking a program is the test, so that a cross build does not take the host's library.
include(CheckCSourceCompiles)
function(use_if_present name library header symbol)
  set(CMAKE_REQUIRED_LIBRARIES ${library} m)
  check_c_source_compiles("
    #define PCRE2_CODE_UNIT_WIDTH 8
    #include <stdio.h>
    #include <${header}>
    int main(void) { return printf(\"%p\", (void *)${symbol}); }" HAVE_${name})
  if(HAVE_${name})
    set_property(SOURCE ${optional_sources} APPEND PROPERTY COMPILE_DEFINITIONS HAVE_${name})
    set(engine_libraries ${engine_libraries} ${library} PARENT_SCOPE)
  else()
    unset(HAVE_${name} CACHE) # Looks again next time, when it may have been installed
  endif()
endfunction()

if(GIMBAL_OPTIONAL_LIBRARIES)
  file(GLOB optional_sources CONFIGURE_DEPENDS src/ops/text/*.c src/formats/*.c)
  use_if_present(PCRE2 pcre2-8 pcre2.h pcre2_dfa_match)
  use_if_present(UTF8PROC utf8proc utf8proc.h utf8proc_tolower)
  use_if_present(JPEG jpeg jpeglib.h jpeg_mem_src)
  use_if_present(WEBP webp webp/decode.h WebPDecodeRGB)
  use_if_present(WEBP_DEMUX webpdemux webp/demux.h WebPDemuxGetChunk)
  use_if_present(PNG png png.h png_get_eXIf_1)
  use_if_present(EXIF exif libexif/exif-data.h exif_data_new_from_data)
  use_if_present(ZIP zip zip.h zip_open_from_source)
  use_if_present(STB stb stb/stb_image.h stbi_load_from_memory)
endif()
