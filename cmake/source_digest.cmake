# A script that writes the header OUTPUT with a digest of the SOURCES. A cache file names the digest
# of the build that wrote it, since any change to those sources may change what packed weights mean.
set(digests "")
foreach(source ${SOURCES})
  file(SHA256 ${source} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 digest "${digests}")
file(WRITE ${OUTPUT} "#define SOURCE_DIGEST \"${digest}\"\n")
