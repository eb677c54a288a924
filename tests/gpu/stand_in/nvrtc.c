// NVRTC. It compiles nothing: the source is handed through for the driver's stand-in to build.
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stand_in.h"

struct _nvrtcProgram { // NOLINT(bugprone-reserved-identifier): the tag is NVIDIA's.
  char *source, *cubin;
  const char *log;
};

static int version(void) { return setting("STAND_IN_NVRTC_VERSION", 13000); }

enum { MOST_ARCHITECTURES = 32 };

static int list_architectures(int *architectures) {
  const char *given = getenv("STAND_IN_ARCHITECTURES");
  char *text = (char *)(given ? given : "75 80 86 87 88 89 90 100 103 110 120 121");
  int count = 0;
  for (int next; count < MOST_ARCHITECTURES && (next = strtol(text, &text, 10));)
    architectures[count++] = next;
  return count;
}

const char *nvrtcGetErrorString(nvrtcResult result) {
  return result == NVRTC_ERROR_INVALID_OPTION ? "NVRTC_ERROR_INVALID_OPTION" : "NVRTC_ERROR";
}

nvrtcResult nvrtcVersion(int *major, int *minor) {
  CALL;
  *major = version() / 1000;
  *minor = version() % 1000 / 10;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int *numArchs) {
  CALL;
  *numArchs = list_architectures((int[MOST_ARCHITECTURES]){0});
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *supportedArchs) {
  CALL;
  list_architectures(supportedArchs);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name,
                               int numHeaders, const char *const *headers,
                               const char *const *includeNames) {
  CALL;
  REQUIRE(src && !numHeaders, NVRTC_ERROR_INVALID_INPUT, "the stand-in takes a source, alone");
  *prog = new_handle("program", sizeof **prog);
  **prog = (struct _nvrtcProgram){.source = strdup(src), .log = ""};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
  CALL;
  REQUIRE_LIVE(*prog, "program", NVRTC_ERROR_INVALID_PROGRAM);
  free((*prog)->source);
  free((*prog)->cubin);
  end_handle(*prog);
  *prog = NULL;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
  CALL;
  REQUIRE_LIVE(prog, "program", NVRTC_ERROR_INVALID_PROGRAM);
  int wanted = 0, known[MOST_ARCHITECTURES];
  for (int i = 0; i < numOptions; i++)
    REQUIRE(sscanf(options[i], "-arch=sm_%d", &wanted) == 1 ||
                sscanf(options[i], "--gpu-architecture=sm_%d", &wanted) == 1,
            NVRTC_ERROR_INVALID_OPTION, "the stand-in lacks the option %s", options[i]);
  REQUIRE(wanted, NVRTC_ERROR_INVALID_OPTION, "there is no cubin without a real architecture");
  note("architecture", "%d", wanted);
  for (int i = list_architectures(known); i-- > 0;)
    if (known[i] == wanted)
      return asprintf(&prog->cubin, "cubin for %d by %d:%s", wanted, version(), prog->source) < 0
                 ? NVRTC_ERROR_OUT_OF_MEMORY
                 : NVRTC_SUCCESS;
  prog->log = "nvrtc: error: invalid value for --gpu-architecture (-arch)";
  return refusal(NVRTC_ERROR_INVALID_OPTION);
}

// Gives either the size or the bytes.
static nvrtcResult fetch(nvrtcProgram prog, bool is_log, size_t *size, char *bytes) {
  REQUIRE_LIVE(prog, "program", NVRTC_ERROR_INVALID_PROGRAM);
  const char *text = is_log ? prog->log : prog->cubin;
  REQUIRE(text, NVRTC_ERROR_INVALID_PROGRAM, "the program is not compiled");
  REQUIRE(size || bytes, NVRTC_ERROR_INVALID_INPUT, "the pointer is null");
  if (size) *size = strlen(text) + 1;
  if (bytes) memcpy(bytes, text, strlen(text) + 1);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet) {
  CALL;
  return fetch(prog, true, logSizeRet, NULL);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log) {
  CALL;
  return fetch(prog, true, NULL, log);
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
  CALL;
  return fetch(prog, false, cubinSizeRet, NULL);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
  CALL;
  return fetch(prog, false, NULL, cubin);
}
