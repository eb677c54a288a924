#include <errno.h>
#include <string.h>

#include "commands.h"
#include "platform/terminal.h"

static const Command *const commands[] = {
    &command_run,
    &command_bench,
    &command_inspect,
    &command_check,
    &command_fix,
    &command_probe,
    &command_infer,
    &command_pin,
    &command_optimize,
    &command_quantize,
    &command_compare,
    &command_providers,
    NULL,
};

static void print_help(void) {
  puts("usage: gimbal COMMAND [ARGUMENTS]\n\n"
       "Runs ONNX models, and explains and repairs their batch axis.\n");
  Table table = table_aligned(command_arena, "ll");
  for (const Command *const *next = commands; *next; next++) {
    table_add_text(&table, (*next)->name);
    table_add_text(&table, (*next)->summary);
  }
  print_table(&table, "  ");
  puts("\ngimbal COMMAND --help shows a command's flags, and gimbal --version the version.\n"
       "The exit status is 0 when done, 1 after an error and 2 for wrong usage; check\n"
       "and fix give their verdicts as 3 to 6.");
}

static const Command *find_command(const char *name) {
  const char *known = "";
  for (const Command *const *next = commands; *next; next++) {
    if (!strcmp((*next)->name, name)) return *next;
    known = FORMAT("%s%s%s", known, *known ? ", " : "", (*next)->name);
  }
  wrong_usage("\"%s\" is not a command; there are %s", name, known);
}

static int dispatch(int count, char **words) {
  if (!count) wrong_usage("a command is missing; see gimbal --help");
  bool wants_help =
      !strcmp(words[0], "--help") || !strcmp(words[0], "-h") || !strcmp(words[0], "help");
  if (wants_help && count > 1) {
    print_command_help(find_command(words[1]));
  } else if (wants_help) {
    print_help();
  } else if (!strcmp(words[0], "--version")) {
    printf("gimbal %s\n", gimbal_version());
  } else {
    const Command *command = find_command(words[0]);
    Arguments arguments = parse_arguments(command, count, words);
    return command->run(&arguments);
  }
  return 0;
}

typedef struct {
  int count;
  char **words;
  int status;
} Invocation;

static Status invoke(Arena *arena, void *context) {
  Invocation *invocation = context;
  command_arena = arena;
  terminal_start(arena, &invocation->count, &invocation->words);
  invocation->status = dispatch(invocation->count - 1, invocation->words + 1);
  if (fflush(stdout) || ferror(stdout)) fatal("cannot write the result: %s", strerror(errno));
  return OK;
}

int main(int count, char **words) {
  Invocation invocation = {count, words};
  require(with_scratch(invoke, &invocation));
  return invocation.status;
}
