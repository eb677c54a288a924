#include "platform/terminal.h"

#include <fcntl.h>
#include <io.h>
#include <stdlib.h>

#include "platform/windows/calls.h"

// The C library's own reading of the command line, which no header declares.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
int __wgetmainargs(int *count, wchar_t ***words, wchar_t ***environment, int expands_wildcards,
                   int *heap_mode);

// The console outlives the command.
static UINT former_code_page;
static void restore_code_page(void) {
  fflush(NULL);
  SetConsoleOutputCP(former_code_page);
}

static BOOL WINAPI on_interrupt(DWORD event) {
  SetConsoleOutputCP(former_code_page);
  return FALSE;
}

void terminal_start(Arena *arena, int *count, char ***words) {
  wchar_t **wide, **environment;
  __wgetmainargs(count, &wide, &environment, false, &(int){0});
  *words = NEW_ARRAY(arena, char *, *count + 1);
  for (int i = 0; i < *count; i++)
    (*words)[i] = narrow(arena, wide[i]);
  _setmode(_fileno(stdout), _O_BINARY);
  _setmode(_fileno(stderr), _O_BINARY);
  former_code_page = GetConsoleOutputCP();
  if (!former_code_page || !SetConsoleOutputCP(CP_UTF8)) return;
  // So that the bytes of a character reach the console together.
  setvbuf(stdout, NULL, _IOFBF, BUFSIZ * 16);
  atexit(restore_code_page);
  SetConsoleCtrlHandler(on_interrupt, TRUE);
}

bool terminal_shows(FILE *stream) {
  HANDLE console = GetStdHandle(stream == stderr ? STD_ERROR_HANDLE : STD_OUTPUT_HANDLE);
  DWORD mode;
  return GetConsoleMode(console, &mode) &&
         SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}

// Windows has no wcwidth. These are the combining accents, and the large blocks that are wide.
int terminal_columns(int32_t code) {
  static const int32_t wide[][2] = {{0x1100, 0x115f},  {0x2e80, 0xa4cf}, {0xac00, 0xd7a3},
                                    {0xf900, 0xfaff},  {0xff01, 0xff60}, {0x1f300, 0x1faff},
                                    {0x20000, 0x3fffd}};
  for (size_t i = 0; i < sizeof wide / sizeof *wide; i++)
    if (code >= wide[i][0] && code <= wide[i][1]) return 2;
  return code < 0x300 || code > 0x36f;
}
