// Commands, flags, and what the user gave for them.
#pragma once

#include "console.h"

// To add a flag, name it here and describe it in arguments.c. Help lists them in this order.
typedef enum {
  FLAG_OUTPUT,
  FLAG_OUTPUT_FOLDER,
  FLAG_SHAPES,
  FLAG_RANDOM,
  FLAG_TOP,
  FLAG_LABELS,
  FLAG_AXIS,
  FLAG_ASSUME,
  FLAG_ROWS,
  FLAG_NO_PROBE,
  FLAG_HTML,
  FLAG_CALIBRATE,
  FLAG_PERCENTILE,
  FLAG_INT4,
  FLAG_KEEP_FLOAT,
  FLAG_OPS,
  FLAG_SECONDS,
  FLAG_DIM,
  FLAG_BATCH_AXIS,
  FLAG_SEED,
  FLAG_RESIZE,
  FLAG_SCALE,
  FLAG_MEAN,
  FLAG_STD,
  FLAG_BGR,
  FLAG_THREADS,
  FLAG_INTER_THREADS,
  FLAG_PARALLEL,
  FLAG_LEVEL,
  FLAG_PRECISION,
  FLAG_PROVIDER,
  FLAG_OPERATORS,
  FLAG_CONFIG,
  FLAG_CACHE,
  FLAG_PROFILE,
  FLAG_LOG_LEVEL,
  FLAG_JSON,
  FLAG_HELP,
  FLAG_COUNT,
} Flag;

#define FLAG(name) ((uint64_t)1 << FLAG_##name)
#define SESSION_FLAGS                                                                              \
  (FLAG(THREADS) | FLAG(INTER_THREADS) | FLAG(PARALLEL) | FLAG(LEVEL) | FLAG(PRECISION) |          \
   FLAG(PROVIDER) | FLAG(OPERATORS) | FLAG(CONFIG) | FLAG(CACHE) | FLAG(PROFILE) |                 \
   FLAG(LOG_LEVEL))
#define PROBE_FLAGS                                                                                \
  (FLAG(AXIS) | FLAG(ASSUME) | FLAG(ROWS) | FLAG(DIM) | FLAG(BATCH_AXIS) | FLAG(SEED) |            \
   FLAG(THREADS))
#define IMAGE_FLAGS (FLAG(RESIZE) | FLAG(SCALE) | FLAG(MEAN) | FLAG(STD) | FLAG(BGR))

typedef struct {
  const char **items;
  int count;
} Words;

// `capacity` is the most that the list will ever hold.
void add_word(Words *words, const char *word, int capacity);

typedef struct {
  Words operands;
  Words flags[FLAG_COUNT]; // A value for each use; "" for a flag that takes none
} Arguments;

enum { ANY_NUMBER = INT32_MAX };

typedef struct {
  const char *name, *synopsis;
  const char *summary; // One line
  const char *details; // Whole lines, for the command's own help
  int least_operands, most_operands;
  uint64_t flags, required_flags; // --json and --help go without saying
  int (*run)(const Arguments *arguments);
} Command;

// `words` starts with the command's name. Wrong usage, or --help, ends the program.
Arguments parse_arguments(const Command *command, int count, char **words);
void print_command_help(const Command *command);

static inline bool has_flag(const Arguments *arguments, Flag flag) {
  return arguments->flags[flag].count > 0;
}

// Of a flag that is given several times, the last counts. A value that is not of the right form is
// wrong usage.
const char *flag_text(const Arguments *arguments, Flag flag); // NULL if it is absent
int64_t flag_integer(const Arguments *arguments, Flag flag, int64_t least, int64_t fallback);
double flag_real(const Arguments *arguments, Flag flag, double fallback);
// The position of the value among the choices that the flag's help lists.
int flag_choice(const Arguments *arguments, Flag flag, int fallback);

int64_t integer_argument(Flag flag, const char *text, int64_t least);
double real_argument(Flag flag, const char *text);
Words split_words(const char *text, const char *separator);

// "NAME=VALUE", split at the last '='. Without one, the name is NULL or, if required, wrong usage.
typedef struct {
  const char *name, *value;
} Assignment;
Assignment parse_assignment(Flag flag, const char *text, bool needs_name);

// "1,8,32"
typedef struct {
  int64_t *items;
  int count;
} Sizes;
Sizes parse_sizes(Flag flag, const char *text, int64_t least);
