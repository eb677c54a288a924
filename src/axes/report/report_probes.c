#include <inttypes.h>

#include "axes/report/report.h"

// The first model settles the counts, if `rows` is still empty.
static Status probe_model(Arena *arena, const Model *model, const AxesOptions *options,
                          RowList *rows, Trial **trials) {
  Arena *scratch = arena_child(arena);
  Subject *subject;
  Diagnosis diagnosis;
  Prober *prober;
  Trial *found;
  TRY(subject_open(scratch, model, options, &subject));
  if (!first_batch_input(subject)) return fail(INVALID_ARGUMENT, "no input has a batch axis");
  TRY(diagnose(subject, &diagnosis));
  TRY(prober_new(subject, &diagnosis, &prober));
  if (!rows->count) *rows = requested_rows(arena, prober);
  TRY(prober_run(prober, NULL, *rows, true, &found));
  *trials = NEW_ARRAY(arena, Trial, rows->count);
  for (int i = 0; i < rows->count; i++)
    (*trials)[i] =
        (Trial){found[i].outcome, found[i].detail ? printable(arena, found[i].detail) : NULL};
  arena_free(scratch);
  return OK;
}

static void add_header(Table *table, const AxesOptions *options, RowList rows) {
  table->columns = rows.count + 1;
  table_add(table, "rows");
  for (int i = 0; i < rows.count; i++)
    table_add(table, "%" PRId64, rows.items[i]);
  for (int entry = 0; entry < options->rows.count; entry++) {
    const RowCounts *own = &options->rows.items[entry];
    if (!own->input) continue;
    table_add(table, "rows of %s", printable(table->arena, own->input));
    for (int i = 0; i < rows.count; i++)
      table_add(table, "%" PRId64, own->counts[i % own->count]);
  }
}

Status report_probes(Arena *arena, const Model *const *models, int count,
                     const AxesOptions *options, Report *report) {
  RowList rows = {0};
  Table table = {arena};
  Text text = {arena}, details = {arena}, data = {arena};
  Json json = {&data};
  json_begin_object(&json, NULL);
  json_begin_array(&json, "models");
  for (int index = 0; index < count; index++) {
    const char *label = model_label(arena, models[index]);
    Trial *trials = NULL;
    Status status = probe_model(arena, models[index], options, &rows, &trials);
    if (status) return count > 1 ? status_prefix(status, "%s: ", label) : status;
    if (index == 0) add_header(&table, options, rows);
    table_add(&table, "%s", label);
    add_trials(&table, trials, rows.count);
    for (int i = 0; i < rows.count; i++)
      if (trials[i].detail)
        text_add(&details, "%s, %s: %s\n", label, count_of(arena, rows.items[i], "row"),
                 trials[i].detail);
    json_begin_object(&json, NULL);
    json_string(&json, "model", models[index]->path);
    json_trials(&json, "trials", trials, rows);
    json_end_object(&json);
  }
  json_end_array(&json);
  json_end_object(&json);
  text_add(&data, "\n");
  table_write(&table, "", &text);
  if (details.length) text_add(&text, "\n%s", text_string(&details));
  *report = (Report){VERDICT_UNKNOWN, text_string(&text), text_string(&data)};
  return OK;
}
