#include "platform/terminal.h"

#include <locale.h>
#include <unistd.h>
#include <wchar.h>

#include "platform/posix/variant.h"

// Names in models are UTF-8, whatever the user's locale.
void terminal_start(Arena *arena, int *count, char ***words) { setlocale(LC_CTYPE, UTF8_LOCALE); }

bool terminal_shows(FILE *stream) { return isatty(fileno(stream)); }
int terminal_columns(int32_t code) { return wcwidth(code); }
