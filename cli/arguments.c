#include "arguments.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const struct {
  const char *name, *value, *help;
  char letter;
} flags[FLAG_COUNT] = {
    [FLAG_OUTPUT] = {"output", "OUT", "where to write the model", 'o'},
    [FLAG_OUTPUT_FOLDER] = {"output", "DIR", "write each output to DIR/NAME.npy", 'o'},
    [FLAG_SHAPES] = {"shapes", NULL, "list every tensor's shape, or why it is unknown"},
    [FLAG_RANDOM] = {"random", NULL, "make up the inputs that are not given"},
    [FLAG_TOP] = {"top", "K", "show the K best classes of each row"},
    [FLAG_LABELS] = {"labels", "FILE", "the classes' names, one on each line"},
    [FLAG_AXIS] = {"axis", "INPUT:K[=NAME]", "work on this axis, not the batch; repeatable"},
    [FLAG_ASSUME] = {"assume", "WHAT", "length, windows or interpolation; repeatable"},
    [FLAG_ROWS] = {"rows", "[INPUT=]N,...", "row counts to feed (1,2,5,32); repeatable"},
    [FLAG_NO_PROBE] = {"no-probe", NULL, "analyse without running the model"},
    [FLAG_HTML] = {"html", "FILE", "also draw the axis's way through the graph"},
    [FLAG_CALIBRATE] = {"calibrate", "DIR", "samples: .npy, .npz, .pb or image files"},
    [FLAG_PERCENTILE] = {"percentile", "P", "clip activations at this percentile (100)"},
    [FLAG_INT4] = {"int4", NULL, "quantize only the weights, to 4 bits"},
    [FLAG_KEEP_FLOAT] = {"keep-float", "NODE", "leave a node in float; repeatable"},
    [FLAG_OPS] = {"ops", NULL, "show the time by operator, and the slowest nodes"},
    [FLAG_SECONDS] = {"seconds", "S", "how long to measure each case (1)"},
    [FLAG_DIM] = {"dim", "NAME=N", "the size of a symbol; repeatable"},
    [FLAG_BATCH_AXIS] = {"batch-axis", "INPUT=K", "where an input's batch is, or none; repeatable"},
    [FLAG_SEED] = {"seed", "N", "the seed of made-up inputs"},
    [FLAG_RESIZE] = {"resize", "stretch|crop", "how an image gets the model's size (stretch)"},
    [FLAG_SCALE] = {"scale", "X", "multiplies pixels (1/white, or 1 for integers)"},
    [FLAG_MEAN] = {"mean", "X[,X,X]", "is then subtracted from each channel (0)"},
    [FLAG_STD] = {"std", "X[,X,X]", "then divides each channel (1)"},
    [FLAG_BGR] = {"bgr", NULL, "order the channels blue, green, red"},
    [FLAG_THREADS] = {"threads", "N", "threads inside an operator (the usable cores)"},
    [FLAG_INTER_THREADS] = {"inter-threads", "N", "threads for --parallel (the usable cores)"},
    [FLAG_PARALLEL] = {"parallel", NULL, "run independent branches at once"},
    [FLAG_LEVEL] = {"level", "disable|basic|extended|all", "how far to optimize (all)"},
    [FLAG_PRECISION] = {"precision", "float32|bfloat16", "what products may round to (float32)"},
    [FLAG_PROVIDER] = {"provider", "NAME", "an execution provider; repeatable"},
    [FLAG_OPERATORS] = {"operators", "FILE", "a library of custom operators; repeatable"},
    [FLAG_CONFIG] = {"config", "KEY=VALUE", "an option of the session, by its key; repeatable"},
    [FLAG_CACHE] = {"cache", "DIR", "keep packed weights there (GIMBAL_CACHE_DIR)"},
    [FLAG_PROFILE] = {"profile", "PREFIX", "write a Chrome trace to PREFIX_DATE_TIME.json"},
    [FLAG_LOG_LEVEL] = {"log-level", "verbose|info|warning|error|fatal", "what to log (warning)"},
    [FLAG_JSON] = {"json", NULL, "print the result as JSON"},
    [FLAG_HELP] = {"help", NULL, "show this help", 'h'},
};

// What getopt_long returns for a flag without a letter starts here.
enum { FIRST_CODE = 256 };

static bool takes(const Command *command, Flag flag) {
  return (command->flags | command->required_flags | FLAG(JSON) | FLAG(HELP)) >> flag & 1;
}

static const char *spelling(Flag flag) {
  return flags[flag].letter ? FORMAT("-%c", flags[flag].letter) : FORMAT("--%s", flags[flag].name);
}

void print_command_help(const Command *command) {
  printf("usage: gimbal %s %s\n\n%s.\n\n%s\n", command->name, command->synopsis, command->summary,
         command->details);
  Table table = table_aligned(command_arena, "ll");
  for (Flag flag = 0; flag < FLAG_COUNT; flag++) {
    if (!takes(command, flag)) continue;
    const char *value = flags[flag].value ? flags[flag].value : "";
    const char *letter = flags[flag].letter ? FORMAT("%s, ", spelling(flag)) : "";
    bool has_choices = strchr(value, '|');
    table_add_text(&table,
                   FORMAT("%s--%s %s", letter, flags[flag].name, has_choices ? "WORD" : value));
    table_add_text(&table, flags[flag].help);
    if (!has_choices) continue;
    table_add_text(&table, "");
    table_add_text(&table, FORMAT("  %s", value));
  }
  print_table(&table, "  ");
}

static int code_of(Flag flag) {
  return flags[flag].letter ? flags[flag].letter : FIRST_CODE + (int)flag;
}

void add_word(Words *words, const char *word, int capacity) {
  if (!words->items) words->items = ALLOCATE(const char *, capacity);
  words->items[words->count++] = word;
}

static void check_completeness(const Command *command, const Arguments *arguments) {
  const char *usage = FORMAT("usage: gimbal %s %s", command->name, command->synopsis);
  if (arguments->operands.count < command->least_operands)
    wrong_usage("an argument is missing; %s", usage);
  if (arguments->operands.count > command->most_operands)
    wrong_usage("\"%s\" is one argument too many; %s",
                arguments->operands.items[command->most_operands], usage);
  for (Flag flag = 0; flag < FLAG_COUNT; flag++)
    if (command->required_flags >> flag & 1 && !has_flag(arguments, flag))
      wrong_usage("%s %s is missing; %s", spelling(flag), flags[flag].value, usage);
}

Arguments parse_arguments(const Command *command, int count, char **words) {
  struct option options[FLAG_COUNT + 1] = {0}, *next = options;
  // Operands come back in place as code 1, and a missing value as ':'.
  const char *letters = "-:";
  for (Flag flag = 0; flag < FLAG_COUNT; flag++) {
    if (!takes(command, flag)) continue;
    *next++ = (struct option){flags[flag].name, flags[flag].value != NULL, NULL, code_of(flag)};
    if (flags[flag].letter)
      letters = FORMAT("%s%c%s", letters, flags[flag].letter, flags[flag].value ? ":" : "");
  }

  Arguments arguments = {0};
  for (int code, at = 1; (code = getopt_long(count, words, letters, options, NULL)) != -1;
       at = optind) {
    if (code == '?')
      wrong_usage("%s has no flag %s; see gimbal %s --help", words[0], words[at], words[0]);
    if (code == ':' || (code != 1 && optarg && !*optarg))
      wrong_usage("%s needs a value", words[at]);
    if (code == 1) add_word(&arguments.operands, optarg, count);
    for (Flag flag = 0; flag < FLAG_COUNT; flag++)
      if (takes(command, flag) && code == code_of(flag))
        add_word(&arguments.flags[flag], optarg ? optarg : "", count);
    if (has_flag(&arguments, FLAG_HELP)) {
      print_command_help(command);
      exit(0);
    }
  }
  while (optind < count)
    add_word(&arguments.operands, words[optind++], count);
  check_completeness(command, &arguments);
  return arguments;
}

const char *flag_text(const Arguments *arguments, Flag flag) {
  const Words *values = &arguments->flags[flag];
  return values->count ? values->items[values->count - 1] : NULL;
}

int64_t flag_integer(const Arguments *arguments, Flag flag, int64_t least, int64_t fallback) {
  const char *text = flag_text(arguments, flag);
  return text ? integer_argument(flag, text, least) : fallback;
}

double flag_real(const Arguments *arguments, Flag flag, double fallback) {
  const char *text = flag_text(arguments, flag);
  return text ? real_argument(flag, text) : fallback;
}

int flag_choice(const Arguments *arguments, Flag flag, int fallback) {
  const char *text = flag_text(arguments, flag);
  if (!text) return fallback;
  Words choices = split_words(flags[flag].value, "|");
  for (int index = 0; index < choices.count; index++)
    if (!strcmp(choices.items[index], text)) return index;
  wrong_usage("%s takes %s, not \"%s\"", spelling(flag), flags[flag].value, text);
}

int64_t integer_argument(Flag flag, const char *text, int64_t least) {
  char *end;
  errno = 0;
  int64_t number = strtoll(text, &end, 10);
  if (end == text || *end || errno || number < least)
    wrong_usage("%s takes a whole number from %" PRId64 " up, not \"%s\"", spelling(flag), least,
                text);
  return number;
}

double real_argument(Flag flag, const char *text) {
  char *end;
  double number = strtod(text, &end);
  if (end != text && *end == '/') number /= strtod(end + 1, &end);
  if (end == text || *end || !isfinite(number))
    wrong_usage("%s takes a number, not \"%s\"", spelling(flag), text);
  return number;
}

Words split_words(const char *text, const char *separator) {
  int capacity = 1;
  for (const char *next = text; (next = strpbrk(next, separator)); next++)
    capacity++;
  Words words = {0};
  for (char *rest = FORMAT("%s", text); rest;)
    add_word(&words, strsep(&rest, separator), capacity);
  return words;
}

Assignment parse_assignment(Flag flag, const char *text, bool needs_name) {
  const char *sign = strrchr(text, '=');
  if (sign) return (Assignment){FORMAT("%.*s", (int)(sign - text), text), sign + 1};
  if (needs_name) wrong_usage("%s takes %s, not \"%s\"", spelling(flag), flags[flag].value, text);
  return (Assignment){NULL, text};
}

Sizes parse_sizes(Flag flag, const char *text, int64_t least) {
  Words words = split_words(text, ",");
  Sizes sizes = {ALLOCATE(int64_t, words.count), words.count};
  for (int index = 0; index < words.count; index++)
    sizes.items[index] = integer_argument(flag, words.items[index], least);
  return sizes;
}
