#include "handles.h"

#include "gimbal_operator.h"

#include <string.h>

#include "platform/folder.h"

gimbal_model *load_model(const char *path) {
  gimbal_model *model;
  require(gimbal_model_load(path, &model));
  return model;
}

static void log_message(void *unused, int level, const char *message) {
  static const char *const names[] = {"verbose", "info", "warning", "error", "fatal"};
  fprintf(stderr, "%s: %s\n", names[level], message);
}

// A value may hold a '=', and a key does not.
static void configure(gimbal_options *options, const char *entry) {
  const char *sign = strchr(entry, '=');
  if (!sign) wrong_usage("--config takes KEY=VALUE, not \"%s\"", entry);
  require(gimbal_options_configure(options, FORMAT("%.*s", (int)(sign - entry), entry), sign + 1));
}

gimbal_options *session_options(const Arguments *arguments) {
  gimbal_options *options;
  require(gimbal_options_new(&options));
  const Words *entries = &arguments->flags[FLAG_CONFIG];
  for (int index = 0; index < entries->count; index++)
    configure(options, entries->items[index]);
  // A flag that is absent leaves its option as --config set it.
  if (has_flag(arguments, FLAG_THREADS))
    require(
        gimbal_options_set(options, GIMBAL_THREADS, flag_integer(arguments, FLAG_THREADS, 0, 0)));
  if (has_flag(arguments, FLAG_INTER_THREADS))
    require(gimbal_options_set(options, GIMBAL_INTER_THREADS,
                               flag_integer(arguments, FLAG_INTER_THREADS, 0, 0)));
  if (has_flag(arguments, FLAG_PARALLEL)) require(gimbal_options_set(options, GIMBAL_PARALLEL, 1));
  if (has_flag(arguments, FLAG_LEVEL))
    require(gimbal_options_set(options, GIMBAL_LEVEL, flag_choice(arguments, FLAG_LEVEL, 0)));
  if (flag_choice(arguments, FLAG_PRECISION, -1) >= 0)
    require(gimbal_options_configure(options, "gimbal.precision",
                                     flag_text(arguments, FLAG_PRECISION)));
  if (has_flag(arguments, FLAG_CACHE))
    require(
        gimbal_options_configure(options, "gimbal.cache_dir", flag_text(arguments, FLAG_CACHE)));
  require(gimbal_options_profile(options, flag_text(arguments, FLAG_PROFILE)));
  gimbal_options_log(options, flag_choice(arguments, FLAG_LOG_LEVEL, GIMBAL_LOG_WARNING),
                     log_message, NULL);
  const Words *providers = &arguments->flags[FLAG_PROVIDER];
  for (int index = 0; index < providers->count; index++)
    require(gimbal_options_add_provider(options, providers->items[index], NULL, NULL, 0));
  const Words *libraries = &arguments->flags[FLAG_OPERATORS];
  for (int index = 0; index < libraries->count; index++) {
    // The system would look for a bare name in its own folders.
    const char *path = libraries->items[index];
    require(
        gimbal_options_load_operators(options, strpbrk(path, "/\\") ? path : FORMAT("./%s", path)));
  }
  return options;
}

void close_session(gimbal_session *session) {
  const char *trace;
  require(gimbal_session_end_profile(session, &trace));
  if (*trace) note("the trace is in %s", trace);
  gimbal_session_free(session);
}

static Assignment assignment_at(const Arguments *arguments, Flag flag, int index) {
  return parse_assignment(flag, arguments->flags[flag].items[index], flag != FLAG_ROWS);
}

// The last value that a flag assigns to the name, or NULL.
static const char *assigned(const Arguments *arguments, Flag flag, const char *name) {
  for (int index = arguments->flags[flag].count; index-- > 0;) {
    Assignment assignment = assignment_at(arguments, flag, index);
    if (!strcmp(assignment.name, name)) return assignment.value;
  }
  return NULL;
}

int64_t size_of_symbol(const Arguments *arguments, const char *symbol) {
  const char *size = assigned(arguments, FLAG_DIM, symbol);
  return size ? integer_argument(FLAG_DIM, size, 0) : -1;
}

static int parse_axis(const char *text) {
  if (!strcmp(text, "none")) return GIMBAL_NO_BATCH;
  int64_t axis = integer_argument(FLAG_BATCH_AXIS, text, 0);
  if (axis >= GIMBAL_MAX_RANK)
    wrong_usage("--batch-axis is %s, but a tensor has at most %d axes", text, GIMBAL_MAX_RANK);
  return axis;
}

static void show_probe(void *user, const char *stage, size_t done, size_t total) {
  char line[80];
  snprintf(line, sizeof line, "%s: run %zu of %zu", stage, done + 1, total);
  progress(line);
}

// An input's name may have colons of its own, as in "image:0:2=height".
static void add_free_axis(gimbal_axes_options *options, const char *text) {
  const char *colon = NULL, *end = NULL;
  for (const char *at = strchr(text, ':'); at && !(end && *end); at = strchr(at + 1, ':')) {
    const char *after = at + 1 + strspn(at + 1, "0123456789");
    if (after > at + 1 && (!*after || *after == '=')) colon = at, end = after;
  }
  if (!colon || (*end && !end[1]))
    wrong_usage("--axis takes INPUT:K or INPUT:K=NAME, not \"%s\"", text);
  int64_t axis = integer_argument(FLAG_AXIS, FORMAT("%.*s", (int)(end - colon - 1), colon + 1), 0);
  if (axis >= GIMBAL_MAX_RANK)
    wrong_usage("--axis is %s, but a tensor has at most %d axes", text, GIMBAL_MAX_RANK);
  require(gimbal_axes_options_axis(options, FORMAT("%.*s", (int)(colon - text), text), (int)axis,
                                   *end ? end + 1 : NULL));
}

static int64_t parse_assumption(const char *text) {
  if (!strcmp(text, "length")) return GIMBAL_ASSUME_LENGTH;
  if (!strcmp(text, "windows")) return GIMBAL_ASSUME_WINDOWS;
  if (strcmp(text, "interpolation") != 0)
    wrong_usage("--assume takes length, windows or interpolation, not \"%s\"", text);
  return GIMBAL_ASSUME_INTERPOLATION;
}

static void set_free_axes(gimbal_axes_options *options, const Arguments *arguments) {
  for (int index = 0; index < arguments->flags[FLAG_AXIS].count; index++)
    add_free_axis(options, arguments->flags[FLAG_AXIS].items[index]);
  int64_t assumptions = 0;
  for (int index = 0; index < arguments->flags[FLAG_ASSUME].count; index++)
    assumptions |= parse_assumption(arguments->flags[FLAG_ASSUME].items[index]);
  if (assumptions && !has_flag(arguments, FLAG_AXIS)) wrong_usage("--assume needs --axis");
  require(gimbal_axes_options_set(options, GIMBAL_AXES_ASSUME, assumptions));
}

gimbal_axes_options *axes_options_without_sizes(const Arguments *arguments) {
  gimbal_axes_options *options;
  require(gimbal_axes_options_new(&options));
  gimbal_axes_options_progress(options, show_probe, NULL);
  require(gimbal_axes_options_set(options, GIMBAL_AXES_PROBE, !has_flag(arguments, FLAG_NO_PROBE)));
  require(gimbal_axes_options_set(options, GIMBAL_AXES_SHAPES, has_flag(arguments, FLAG_SHAPES)));
  require(gimbal_axes_options_set(options, GIMBAL_AXES_THREADS,
                                  flag_integer(arguments, FLAG_THREADS, 0, 0)));
  require(
      gimbal_axes_options_set(options, GIMBAL_AXES_SEED, flag_integer(arguments, FLAG_SEED, 0, 0)));
  for (int index = 0; index < arguments->flags[FLAG_BATCH_AXIS].count; index++) {
    Assignment axis = assignment_at(arguments, FLAG_BATCH_AXIS, index);
    require(gimbal_axes_options_batch_axis(options, axis.name, parse_axis(axis.value)));
  }
  set_free_axes(options, arguments);
  for (int index = 0; index < arguments->flags[FLAG_ROWS].count; index++) {
    Assignment rows = assignment_at(arguments, FLAG_ROWS, index);
    Sizes counts = parse_sizes(FLAG_ROWS, rows.value, 1);
    require(gimbal_axes_options_rows(options, rows.name, counts.items, counts.count));
  }
  return options;
}

gimbal_axes_options *axes_options(const Arguments *arguments) {
  gimbal_axes_options *options = axes_options_without_sizes(arguments);
  for (int index = 0; index < arguments->flags[FLAG_DIM].count; index++) {
    const char *symbol = assignment_at(arguments, FLAG_DIM, index).name;
    require(gimbal_axes_options_size(options, symbol, size_of_symbol(arguments, symbol)));
  }
  return options;
}

// The symbol of the axis at `position` among those of all inputs: "" for none, NULL past the end.
static const char *symbol_at(const gimbal_model *model, size_t position) {
  const gimbal_port *port = gimbal_signature_port(gimbal_model_signature(model), GIMBAL_INPUTS,
                                                  position / GIMBAL_MAX_RANK);
  if (!port) return NULL;
  int axis = position % GIMBAL_MAX_RANK;
  const char *symbol = axis < gimbal_port_rank(port) ? gimbal_port_symbol(port, axis) : NULL;
  return symbol ? symbol : "";
}

bool has_symbol(const gimbal_model *model, const char *symbol) {
  for (size_t position = 0; *symbol && symbol_at(model, position); position++)
    if (!strcmp(symbol_at(model, position), symbol)) return true;
  return false;
}

static _Noreturn void refuse_symbol(const char *symbol, gimbal_model *const *models, int count) {
  const char *known = "", *next;
  for (int index = 0; index < count; index++)
    for (size_t position = 0; (next = symbol_at(models[index], position)); position++)
      if (*next && !strstr(known, FORMAT("\"%s\"", next)))
        known = FORMAT("%s, \"%s\"", known, next);
  fatal("no input has the symbol \"%s\"; %s", symbol,
        *known ? FORMAT("there are %s", known + 2) : "no axis of an input has a name");
}

void require_symbols(const Arguments *arguments, gimbal_model *const *models, int count) {
  for (int index = 0; index < arguments->flags[FLAG_DIM].count; index++) {
    const char *symbol = assignment_at(arguments, FLAG_DIM, index).name;
    bool found = false;
    for (int model = 0; model < count; model++)
      found |= has_symbol(models[model], symbol);
    if (!found) refuse_symbol(symbol, models, count);
  }
}

void protect_file(const char *original, const char *path) {
  if (path_same(original, path))
    fatal("writing \"%s\" would overwrite the input \"%s\"; choose another name", path, original);
}

const char *output_path(const Arguments *arguments, Flag flag, const gimbal_model *model) {
  const char *path = flag_text(arguments, flag), *original = arguments->operands.items[0];
  for (size_t index = 0; path && original; original = gimbal_model_data_file(model, index++))
    protect_file(original, path);
  return path;
}

void print_result(const Arguments *arguments, const gimbal_report *report, const char *written) {
  progress("");
  if (has_flag(arguments, FLAG_JSON)) {
    Json *json = begin_document();
    if (written) json_string(json, "written", written);
    if (report) json_members_of(json, gimbal_report_text(report, GIMBAL_JSON));
    end_document(json);
    return;
  }
  if (report)
    fputs(gimbal_report_text(report, has_color(stdout) ? GIMBAL_COLORED_TEXT : GIMBAL_TEXT),
          stdout);
  if (written) printf("wrote %s\n", PRINTABLE(written));
}
