// The page for freed axes: the findings, and every tensor that has such an axis.
#include "axes/report/findings.h"
#include "axes/report/report_sizes.h"

static void add_shape(Text *text, SizeTrace *trace, const Value *value) {
  const Fact *fact = live_fact(trace, value);
  text_add(text, "<span class=shape>[");
  for (int axis = 0; axis < fact->rank; axis++) {
    if (axis) text_add(text, ", ");
    page_add(text, is_live(trace, fact->dims[axis]) ? "<b>%s</b>" : "%s",
             dim_format(text->arena, fact->dims[axis]));
  }
  text_add(text, "]</span>");
}

static void add_finding_card(Text *text, const Finding *finding) {
  text_add(text, "<div class=\"station %s\"><div class=card>",
           finding->kind == FINDING_EDIT || finding->kind == FINDING_TIED ? "culprit" : "stop");
  if (finding->node) {
    page_add(text, "<b>%s</b> ", finding->node->origin->op_type);
    page_add(text, "<code>%s</code><br>", node_label(text->arena, finding->node));
  }
  page_add(text, "%s", finding->why);
  if (*finding_remedy(finding))
    page_add(text, " &rarr; <span class=ok>%s</span>", finding_remedy(finding));
  text_add(text, "</div></div>\n");
}

static void add_trial_row(Text *text, const char *label, const Trial *trials, int count) {
  if (trials) text_add(text, "<tr><th>%s", label);
  for (int i = 0; trials && i < count; i++) {
    const char *outcome = outcome_name(trials[i].outcome);
    page_add(text, "<td title=\"%s\"", trials[i].detail ? trials[i].detail : "");
    text_add(text, " class=%s>%s", outcome, outcome);
  }
}

static void add_summary(Text *text, const SizeCheck *check) {
  Arena *arena = text->arena;
  page_add(text, "<p class=soft>%s</p>", model_label(arena, check->model));
  text_add(text, "<h1 class=%s>", verdict_name(check->verdict));
  page_add(text, "%s</h1>\n", sizes_headline(arena, check));
  if (check->as_is.trials) {
    page_add(text, "<table><tr><th>%s", column_label(arena, check->opening, NULL));
    for (int i = 0; i < check->columns.count; i++)
      page_add(text, "<th>%s", column_label(arena, check->opening, check->columns.items[i].sizes));
    add_trial_row(text, "as is", check->as_is.trials, check->columns.count);
    add_trial_row(text, "repaired", check->after_repair.trials, check->columns.count);
    text_add(text, "</table>\n");
  }
  page_add(text, "<p class=soft>%s</p>", sizes_evidence(check));
  if (check->remark) page_add(text, "<p>%s</p>", check->remark);
  if (check->repaired)
    page_add(text, "<pre><code>%s</code></pre>\n", sizes_fix_command(arena, check));
}

static void add_live_tensors(Text *text, SizeTrace *trace) {
  text_add(text, "<h2>The way of the axes</h2><details><summary>Each node whose result has one, "
                 "with the shape that every size needs</summary>\n");
  FOR_EACH_NODE(node, trace->opening->subject->working->graph) {
    if (!node_output(node, 0) || !has_live_axis(trace, node->outputs[0])) continue;
    text_add(text, "<div>");
    add_shape(text, trace, node->outputs[0]);
    page_add(text, "<b>%s</b> ", node->origin->op_type);
    page_add(text, "<code>%s</code></div>\n", node_label(text->arena, node));
  }
  text_add(text, "</details>\n");
}

const char *sizes_page(Arena *arena, const SizeCheck *check) {
  Text text = {arena};
  page_begin(&text, arena_format(arena, "Axes of %s", model_label(arena, check->model)));
  add_summary(&text, check);
  text_add(&text, "<div style=\"--gutter:0px\">\n");
  for (int i = 0; i < check->findings.count; i++)
    if (is_listed(check, &check->findings.items[i]))
      add_finding_card(&text, &check->findings.items[i]);
  text_add(&text, "</div>\n");
  if (check->trace) add_live_tensors(&text, check->trace);
  text_add(&text, "</html>\n");
  return text_string(&text);
}
