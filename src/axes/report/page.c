// The page has no script and loads nothing. Every name goes through add_escaped.
#include <inttypes.h>
#include <string.h>

#include "axes/report/route.h"

// In pixels. The style sheet gives a station's first line twice DOT_DEPTH.
enum { TRACK_GAP = 16, DOT_DEPTH = 18, NAMED_OPERATORS = 5 };

static const char style[] =
    ":root{color-scheme:light dark;--ink:#1c2330;--soft:#667085;--paper:#fff;--tint:#f2f4f7;"
    "--batch:#1f6feb;--bad:#d1242f;--warn:#b26a00;--good:#1a7f37}\n"
    "@media(prefers-color-scheme:dark){:root{--ink:#e6edf3;--soft:#9198a1;--paper:#0d1117;"
    "--tint:#1b222c;--batch:#4493f8;--bad:#f85149;--warn:#d29922;--good:#3fb950}}\n"
    "body{font:15px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--paper);"
    "max-width:980px;margin:32px auto;padding:0 20px;overflow-wrap:anywhere}\n"
    "h1{font-size:26px;margin:0 0 12px}h2{font-size:17px;margin:28px 0 4px}p{margin:6px 0}\n"
    "code,.shape{font:13px/22px ui-monospace,monospace}\n"
    "pre{background:var(--tint);padding:10px 12px;border-radius:6px;white-space:pre-wrap}\n"
    "td,th{padding:2px 22px 2px 0;text-align:left;font-weight:400}th,.soft{color:var(--soft)}\n"
    ".healthy,.ok{color:var(--good)}.frozen,.unknown,.refused{color:var(--warn)}"
    ".silent,.unbatchable,.wrong{color:var(--bad)}\n"
    ".map{position:relative;height:20px;margin:10px 0 16px;"
    "background:linear-gradient(var(--batch),var(--batch)) center/100% 3px no-repeat}\n"
    ".map a{position:absolute;width:3px;height:20px;border-radius:2px;background:var(--bad)}\n"
    ".station{position:relative;padding:2px 0 2px var(--gutter)}\n"
    "svg{position:absolute;left:0;top:0;width:var(--gutter);height:100%;fill:none;"
    "stroke:var(--batch);stroke-width:2.5}\n"
    "circle{fill:var(--batch)}.nodes circle{fill:var(--paper)}\n"
    ".lost{stroke:var(--soft);stroke-dasharray:3 4}\n"
    ".culprit circle{fill:var(--bad);stroke:var(--paper)}"
    ".stop circle{fill:var(--warn);stroke:var(--paper)}\n"
    ".card{padding:4px 10px;border-radius:6px;line-height:24px}\n"
    ".culprit .card,.stop .card{background:var(--tint);box-shadow:inset 3px 0 var(--bad)}"
    ".stop .card{box-shadow:inset 3px 0 var(--warn)}\n"
    ".shape{float:right;margin-left:16px;color:var(--soft)}\n"
    ".shape b{background:var(--batch);color:#fff;font-weight:500;padding:1px "
    "5px;border-radius:9px}\n"
    "summary{cursor:pointer;color:var(--soft)}details div{clear:both;padding-left:16px}\n"
    ".dies{color:var(--bad);font-weight:600}\n";

typedef struct {
  Text text;
  const Check *check;
  const Trace *trace;
} Page;

void page_add(Text *text, const char *markup, const char *content) {
  const char *hole = strstr(markup, "%s");
  text_add_bytes(text, markup, hole - markup);
  text_add_html(text, printable(text->arena, content));
  text_add(text, "%s", hole + 2);
}

static void add_escaped(Page *page, const char *markup, const char *content) {
  page_add(&page->text, markup, content);
}

static void add_shape(Page *page, const Value *value) {
  const Fact *fact = value ? page->trace->facts[value->id] : NULL;
  if (!fact || fact->rank < 0) return;
  Flow flow = page->trace->flows[value->id];
  Arena *arena = page->text.arena;
  int first = flow.kind == FLOW_ROWS && flow.axis == EXTRA_AXIS ? EXTRA_AXIS : 0;
  text_add(&page->text, "<span class=shape>[");
  for (int axis = first; axis < fact->rank; axis++) {
    if (axis > first) text_add(&page->text, ", ");
    if (flow.kind == FLOW_ROWS && axis == flow.axis)
      add_escaped(page, "<b>%s</b>", flow_format(arena, page->check->subject, flow));
    else
      add_escaped(page, "%s", dim_format(arena, fact->dims[axis]));
  }
  text_add(&page->text, "]</span>");
}

static void add_node_line(Page *page, const Node *node, const Value *value) {
  add_shape(page, value);
  add_escaped(page, "<b>%s</b> ", node->origin->op_type);
  add_escaped(page, "<code>%s</code>", node_label(page->text.arena, node));
}

static void add_folded_nodes(Page *page, const Station *station) {
  text_add(&page->text, "<details><summary>");
  if (!station->is_lost) add_shape(page, station->value);
  text_add(&page->text, "%s", count_of(page->text.arena, station->nodes.count, "node"));
  Map named = {page->text.arena};
  for (int i = 0; i < station->nodes.count && named.count <= NAMED_OPERATORS; i++) {
    const char *op_type = station->nodes.items[i]->op_type;
    if (map_get(&named, op_type)) continue;
    add_escaped(page, i ? ", %s" : ": %s", named.count < NAMED_OPERATORS ? op_type : "...");
    map_set(&named, op_type, page);
  }
  text_add(&page->text, "</summary>");
  for (int i = 0; i < station->nodes.count; i++) {
    const Node *node = station->nodes.items[i];
    text_add(&page->text, "<div>");
    add_node_line(page, node, station->is_lost ? NULL : node_output(node, 0));
    text_add(&page->text, "</div>");
  }
  text_add(&page->text, "</details>");
}

static void add_card(Page *page, const Station *station, bool is_first_culprit) {
  text_add(&page->text, "<div class=card>");
  if (station->kind == STATION_NODES) {
    add_folded_nodes(page, station);
  } else if (station->name) {
    if (!station->is_lost) add_shape(page, station->value);
    text_add(&page->text, "<b>%s</b> ", station->kind == STATION_INPUT ? "input" : "output");
    add_escaped(page, "<code>%s</code>", station->name);
  } else {
    add_node_line(page, station->nodes.items[0], station->is_lost ? NULL : station->value);
    if (is_first_culprit)
      text_add(&page->text, " <span class=dies>the batch axis dies here</span>");
    add_escaped(page, "<br>%s", station->why);
    if (station->remedy) add_escaped(page, " &rarr; <span class=ok>%s</span>", station->remedy);
  }
  text_add(&page->text, "</div>");
}

static int track_position(int track) { return TRACK_GAP / 2 + track * TRACK_GAP; }

// `owners` has, for each track, the station whose wire is on it; the new station is put there.
static void add_tracks(Page *page, const Station *station, int index, const Station **owners) {
  Text *text = &page->text;
  int dot = track_position(station->track);
  text_add(text, "<svg aria-hidden=true>");
  for (int track = 0; track < MOST_TRACKS; track++) {
    const Station *owner = owners[track];
    const char *kind = owner && owner->is_lost ? " class=\"lost\"" : "";
    int x = track_position(track);
    if (owner && owner->last_reader > index)
      text_add(text, "<line%s x1=\"%d\" x2=\"%d\" y2=\"100%%\"/>", kind, x, x);
    if (station->joined >> track & 1)
      text_add(text, "<path%s d=\"M%d 0Q%d %d %d %d\"/>", kind, x, x, DOT_DEPTH, dot, DOT_DEPTH);
  }
  if (station->last_reader > index)
    text_add(text, "<line%s x1=\"%d\" x2=\"%d\" y1=\"%d\" y2=\"100%%\"/>",
             station->is_lost ? " class=\"lost\"" : "", dot, dot, DOT_DEPTH);
  text_add(text, "<circle cx=\"%d\" cy=\"%d\" r=\"%d\"/></svg>", dot, DOT_DEPTH,
           station->why ? 7 : 4);
  const Station **owner = &owners[station->track];
  if (!*owner || (*owner)->last_reader < station->last_reader) *owner = station;
}

// The whole route in one line, with a link to each culprit.
static void add_map(Page *page, const Route *route) {
  text_add(&page->text, "<div class=map>");
  int64_t passed = 0;
  for (int index = 0; index < route->stations.count; index++) {
    const Station *station = &route->stations.items[index];
    if (station->why) {
      int64_t place = (2 * passed + 1) * 500 / route->nodes_on_route;
      text_add(&page->text, "<a href=\"#s%d\" style=\"left:%" PRId64 ".%" PRId64 "%%\"", index,
               place / 10, place % 10);
      add_escaped(page, " title=\"%s\"></a>",
                  node_label(page->text.arena, station->nodes.items[0]));
    }
    passed += station->nodes.count;
  }
  text_add(&page->text, "</div>\n");
}

static void add_route(Page *page) {
  static const char *const kinds[] = {"input", "nodes", "culprit", "stop", "output"};
  Arena *arena = page->text.arena;
  Route route = route_new(arena, page->check);
  text_add(
      &page->text,
      "<h2>The way of the batch</h2><p class=soft>It passes %s, and leaves %d aside. Shapes are "
      "those that every row count needs.</p>\n",
      count_of(arena, route.nodes_on_route, "node"), route.nodes_aside);
  add_map(page, &route);
  text_add(&page->text, "<div style=\"--gutter:%dpx\">\n", route.tracks * TRACK_GAP + 6);
  const Station *owners[MOST_TRACKS] = {0};
  for (int index = 0, culprits = 0; index < route.stations.count; index++) {
    const Station *station = &route.stations.items[index];
    text_add(&page->text, "<div class=\"station %s\" id=s%d>", kinds[station->kind], index);
    add_tracks(page, station, index, owners);
    add_card(page, station, station->kind == STATION_CULPRIT && culprits++ == 0);
    text_add(&page->text, "</div>\n");
  }
  text_add(&page->text, "</div>\n");
}

static void add_trial_row(Page *page, const char *label, const Trial *trials) {
  if (!trials) return;
  text_add(&page->text, "<tr><th>%s", label);
  for (int i = 0; i < page->check->rows.count; i++) {
    const char *outcome = outcome_name(trials[i].outcome);
    add_escaped(page, "<td title=\"%s\"", trials[i].detail ? trials[i].detail : "");
    text_add(&page->text, " class=%s>%s", outcome, outcome);
  }
}

static void add_summary(Page *page) {
  const Check *check = page->check;
  Arena *arena = page->text.arena;
  add_escaped(page, "<p class=soft>%s</p>", model_label(arena, check->subject->model));
  text_add(&page->text, "<h1 class=%s>%s</h1>\n", verdict_name(check->verdict),
           check_headline(arena, check));
  for (int i = 0; i < check->subject->input_count; i++) {
    const BatchInput *input = &check->subject->inputs[i];
    add_escaped(page, "<p>input <code>%s ", input->value->name);
    add_escaped(page, "%s</code>: ", declared_shape_format(arena, input->value->declared));
    add_escaped(page, "%s</p>\n", describe_batch_input(arena, input));
  }
  if (check->as_is) {
    text_add(&page->text, "<table><tr><th>rows");
    for (int i = 0; i < check->rows.count; i++)
      text_add(&page->text, "<th>%" PRId64, check->rows.items[i]);
    add_trial_row(page, "as is", check->as_is);
    add_trial_row(page, "repaired", check->after_repair);
    text_add(&page->text, "</table>\n");
  }
  add_escaped(page, "<p class=soft>%s</p>", evidence_phrase(check->evidence));
  if (check->remark) add_escaped(page, "<p>%s</p>", check->remark);
  for (int i = 0; i < page->trace->obstacles.count; i++)
    if (!page->trace->obstacles.items[i].node)
      add_escaped(page, "<p>the analysis stops: %s</p>", page->trace->obstacles.items[i].why);
  if (check->repaired)
    add_escaped(page, "<pre><code>%s</code></pre>\n", fix_command(arena, check->subject));
}

static void add_declarations(Page *page) {
  const Diagnosis *diagnosis = &page->check->diagnosis;
  Arena *arena = page->text.arena;
  if (!diagnosis->declarations.count || trace_mixes_rows(page->trace)) return;
  text_add(&page->text, "<details><summary>%s</summary>",
           count_of(arena, diagnosis->declarations.count, "wrong declaration"));
  for (int i = 0; i < diagnosis->declarations.count; i++) {
    const Misdeclaration *wrong = &diagnosis->declarations.items[i];
    text_add(&page->text, "<div>%s ", wrong->role);
    add_escaped(page, "<code>%s ", wrong->name);
    add_escaped(page, "%s &rarr; ", declared_shape_format(arena, wrong->stated));
    add_escaped(page, "<span class=ok>%s</span></code></div>",
                declared_shape_format(arena, wrong->right));
  }
  text_add(&page->text, "</details>\n");
}

void page_begin(Text *text, const char *title) {
  text_add(text, "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
                 "<meta name=viewport content=\"width=device-width\">\n"
                 "<meta http-equiv=Content-Security-Policy "
                 "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n");
  page_add(text, "<title>%s</title>\n", title);
  text_add(text, "<style>\n%s</style>\n", style);
}

const char *check_page(Arena *arena, const Check *check) {
  Page page = {{arena}, check, check->diagnosis.trace};
  page_begin(&page.text,
             arena_format(arena, "Batch axis of %s", model_label(arena, check->subject->model)));
  add_summary(&page);
  add_declarations(&page);
  add_route(&page);
  text_add(&page.text, "</html>\n");
  return text_string(&page.text);
}
