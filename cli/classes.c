#include "classes.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "platform/file.h"
#include "values.h"

static int trimmed_length(const char *text) {
  int length = (int)strlen(text);
  while (length && strchr(" \t\r\n", text[length - 1]))
    length--;
  return length;
}

static Text read_stream(const char *path) {
  FILE *file = file_open_stream(path);
  Text text = {command_arena};
  char part[4096];
  // A zero shows that this is no text, and a device may give them without end.
  for (size_t size; file && (size = fread(part, 1, sizeof part, file));) {
    text_add_bytes(&text, part, size);
    if (memchr(part, 0, size)) break;
  }
  if (!file || ferror(file)) fatal("cannot read \"%s\": %s", path, strerror(errno));
  fclose(file);
  return text;
}

static Words read_labels(const char *path) {
  const Text contents = read_stream(path);
  const size_t size = contents.length;
  char *text = FORMAT("%s", text_string(&contents));
  if (!size) fatal("\"%s\" is empty; expected a label on each line", path);
  if (strlen(text) < size || !utf8_is_valid(text, size))
    fatal("\"%s\" is not UTF-8 text; save it as that, with a label on each line", path);

  text[trimmed_length(text)] = '\0';
  const char *line_end = strchr(text, '\n') ? "\n" : "\r";
  Words labels = split_words(text + (strncmp(text, "\xEF\xBB\xBF", 3) ? 0 : 3), line_end);
  for (int index = 0; index < labels.count; index++) {
    const char *label = labels.items[index];
    labels.items[index] = FORMAT("%.*s", trimmed_length(label), label);
  }
  return labels;
}

Ranking ranking_of(const Arguments *arguments) {
  const char *path = flag_text(arguments, FLAG_LABELS);
  Ranking ranking = {flag_integer(arguments, FLAG_TOP, 1, path ? 1 : 0)};
  if (path) ranking.labels = read_labels(path);
  return ranking;
}

// The size of the last axis that is not 1, so that [N,1000,1,1] has 1000.
static size_t class_count(const gimbal_value *value) {
  size_t rank = gimbal_value_rank(value);
  for (size_t axis = rank; axis-- > (rank > 1);)
    if (gimbal_value_shape(value)[axis] != 1) return gimbal_value_shape(value)[axis];
  return 1;
}

bool holds_scores(const gimbal_value *value) {
  return gimbal_value_kind(value) == GIMBAL_TENSOR && is_floating(gimbal_value_type(value)) &&
         class_count(value) > 1;
}

typedef struct {
  size_t index;
  double score;
  const char *label; // NULL without labels
} Class;

typedef struct {
  Class *best; // Row by row
  size_t rows, per_row;
} Classes;

static int best_first(const void *first, const void *second) {
  const Class *a = first, *b = second;
  double x = isnan(a->score) ? -INFINITY : a->score, y = isnan(b->score) ? -INFINITY : b->score;
  return x != y ? (x < y) - (x > y) : (a->index > b->index) - (a->index < b->index);
}

static Classes rank_classes(const Ranking *ranking, const gimbal_value *scores) {
  size_t count = class_count(scores);
  bool has_labels = (size_t)ranking->labels.count == count;
  if (ranking->labels.count && !has_labels)
    note("there are %d labels for %zu classes, so they are not used", ranking->labels.count, count);
  Classes classes = {.rows = gimbal_value_count(scores) / count,
                     .per_row = (size_t)ranking->count < count ? (size_t)ranking->count : count};
  classes.best = ALLOCATE(Class, classes.rows * classes.per_row);
  Class *all = ALLOCATE(Class, classes.rows ? count : 0);
  gimbal_value *wide = widened(scores);
  const double *score = gimbal_value_data(wide);
  for (size_t row = 0; row < classes.rows; row++) {
    for (size_t index = 0; index < count; index++)
      all[index] = (Class){index, *score++, has_labels ? ranking->labels.items[index] : NULL};
    qsort(all, count, sizeof *all, best_first);
    memcpy(classes.best + row * classes.per_row, all, classes.per_row * sizeof *all);
  }
  gimbal_value_free(wide);
  return classes;
}

void print_classes(const Ranking *ranking, const gimbal_value *scores, Words files) {
  Classes classes = rank_classes(ranking, scores);
  size_t count = classes.rows * classes.per_row;
  // Bars suit probabilities, and not logits.
  bool has_bars = true;
  for (size_t index = 0; index < count; index++)
    has_bars &= classes.best[index].score >= 0 && classes.best[index].score <= 1;

  Table table = table_aligned(command_arena, "lrlrl");
  for (size_t index = 0; index < count; index++) {
    const Class *class = &classes.best[index];
    size_t row = index / classes.per_row;
    const char *name =
        (size_t)files.count == classes.rows ? files.items[row] : FORMAT("row %zu", row);
    table_add_text(&table, index % classes.per_row ? "" : name);
    table_add_text(&table, FORMAT("%zu", class->index));
    table_add_text(&table, class->label ? class->label : "");
    table_add_text(&table, FORMAT("%.4f", class->score));
    table_add_bar(&table, has_bars ? class->score : 0);
  }
  print_table(&table, "  ");
}

void json_classes(Json *json, const Ranking *ranking, const gimbal_value *scores) {
  Classes classes = rank_classes(ranking, scores);
  const Class *class = classes.best;
  json_begin_array(json, "top");
  for (size_t row = 0; row < classes.rows; row++) {
    json_begin_array(json, NULL);
    for (size_t place = 0; place < classes.per_row; place++, class ++) {
      json_begin_object(json, NULL);
      json_integer(json, "index", class->index);
      if (class->label) json_string(json, "label", class->label);
      json_number(json, "score", class->score);
      json_end_object(json);
    }
    json_end_array(json);
  }
  json_end_array(json);
}
