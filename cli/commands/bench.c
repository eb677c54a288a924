#include <inttypes.h>
#include <string.h>

#include "commands.h"
#include "handles.h"
#include "measure.h"

enum { NODES_SHOWN = 12, MOST_CASES = 1000 };

typedef struct {
  const char *symbol;
  Sizes sizes;
} Sweep;

// One model at one choice of sizes.
typedef struct {
  const char *path;
  const Sweep *sweeps;
  int64_t *sizes; // For each sweep; -1 if the model lacks its symbol
  int sweep_count;
  int64_t rows;
  const char *refusal; // Why the model does not run at these sizes, or NULL
  Latency latency;
  Costs nodes;
} Case;

typedef struct {
  const Arguments *arguments;
  double seconds;
  Sweep *sweeps;
  int sweep_count;
  Case *cases;
  int case_count;
} Bench;

static Bench bench_of(const Arguments *arguments) {
  const Words *dims = &arguments->flags[FLAG_DIM];
  Bench bench = {arguments, flag_real(arguments, FLAG_SECONDS, 1), ALLOCATE(Sweep, dims->count),
                 dims->count};
  if (bench.seconds < 0) wrong_usage("--seconds must not be negative");
  int64_t cases = arguments->operands.count;
  for (int index = 0; index < dims->count; index++) {
    Assignment dim = parse_assignment(FLAG_DIM, dims->items[index], true);
    bench.sweeps[index] = (Sweep){dim.name, parse_sizes(FLAG_DIM, dim.value, 0)};
    cases *= bench.sweeps[index].sizes.count;
    if (cases > MOST_CASES) wrong_usage("the sizes make more than %d cases", MOST_CASES);
  }
  bench.cases = ALLOCATE(Case, cases);
  return bench;
}

// Takes the combination of sizes with that number, if there is one. The last sweep changes fastest.
static bool choose_sizes(const Bench *bench, const gimbal_model *model, int number,
                         int64_t *sizes) {
  for (int index = bench->sweep_count; index-- > 0;) {
    const Sweep *sweep = &bench->sweeps[index];
    sizes[index] = -1;
    if (!has_symbol(model, sweep->symbol)) continue;
    sizes[index] = sweep->sizes.items[number % sweep->sizes.count];
    number /= sweep->sizes.count;
  }
  return number == 0;
}

static const char *sizes_text(const Case *c) {
  const char *text = "";
  for (int index = 0; index < c->sweep_count; index++)
    if (c->sizes[index] >= 0)
      text = FORMAT("%s%s%s=%" PRId64, text, *text ? " " : "", c->sweeps[index].symbol,
                    c->sizes[index]);
  return text;
}

// Of the first input that has a batch.
static int64_t rows_of(const gimbal_model *model, const gimbal_axes_options *options,
                       gimbal_value *const *inputs, size_t count) {
  int *axes = ALLOCATE(int, count);
  require(gimbal_model_batch_axes(model, options, axes, count));
  for (size_t index = 0; index < count; index++)
    if (axes[index] != GIMBAL_NO_BATCH && (size_t)axes[index] < gimbal_value_rank(inputs[index]))
      return gimbal_value_shape(inputs[index])[axes[index]];
  return 1;
}

static void measure_case(const Bench *bench, const gimbal_model *model,
                         const gimbal_session *session, Case *c) {
  progress(FORMAT("measuring %s %s", c->path, sizes_text(c)));
  gimbal_axes_options *options = axes_options_without_sizes(bench->arguments);
  for (int index = 0; index < c->sweep_count; index++)
    if (c->sizes[index] >= 0)
      require(gimbal_axes_options_size(options, c->sweeps[index].symbol, c->sizes[index]));
  const gimbal_signature *signature = gimbal_model_signature(model);
  size_t count = gimbal_signature_count(signature, GIMBAL_INPUTS);
  gimbal_value **inputs = ALLOCATE(gimbal_value *, count);
  require(gimbal_model_make_inputs(model, options, inputs, count));
  c->rows = rows_of(model, options, inputs, count);
  gimbal_axes_options_free(options);

  Workload workload = {session, (const gimbal_value *const *)inputs};
  c->refusal = refusal_of(workload);
  if (!c->refusal) c->latency = measure_latency(workload, bench->seconds);
  if (!c->refusal && has_flag(bench->arguments, FLAG_OPS))
    c->nodes = measure_nodes(workload, bench->seconds);
  for (size_t index = 0; index < count; index++)
    gimbal_value_free(inputs[index]);
}

static void measure_model(Bench *bench, const char *path, const gimbal_model *model,
                          const gimbal_options *options) {
  for (int index = 0; index < bench->sweep_count; index++)
    if (!has_symbol(model, bench->sweeps[index].symbol))
      note("\"%s\" has no symbol \"%s\", so those sizes do not apply to it", path,
           bench->sweeps[index].symbol);
  gimbal_session *session;
  require(gimbal_session_new(model, options, &session));
  for (int number = 0;; number++) {
    int64_t *sizes = ALLOCATE(int64_t, bench->sweep_count);
    if (!choose_sizes(bench, model, number, sizes)) break;
    Case *c = &bench->cases[bench->case_count++];
    *c = (Case){
        .path = path, .sweeps = bench->sweeps, .sizes = sizes, .sweep_count = bench->sweep_count};
    measure_case(bench, model, session, c);
  }
  close_session(session);
}

static double rows_per_second(const Case *c) { return c->rows / c->latency.median; }

// With three significant digits at least, and no exponent.
static const char *figure(double number) {
  return FORMAT("%.*f", number >= 100 ? 0 : number >= 10 ? 1 : 2, number);
}

static const char *duration(double seconds) {
  if (seconds < 1e-3) return FORMAT("%s µs", figure(seconds * 1e6));
  return seconds < 1 ? FORMAT("%s ms", figure(seconds * 1e3)) : FORMAT("%s s", figure(seconds));
}

static void print_costs(Costs costs, bool of_nodes) {
  Table table = table_aligned(command_arena, "llrrl");
  table_add_titles(&table, of_nodes ? "slowest nodes||time|share|" : "operator|steps|time|share|");
  for (size_t index = 0; index < costs.count && !(of_nodes && index == NODES_SHOWN); index++) {
    const Cost *cost = &costs.items[index];
    table_add_text(&table, of_nodes ? cost->node : cost->op_type);
    table_add_text(&table, of_nodes ? cost->op_type : FORMAT("%5d", cost->steps));
    table_add_text(&table, duration(cost->seconds));
    table_add_text(&table, FORMAT("%.1f%%", 100 * cost->seconds / costs.seconds));
    table_add_bar(&table, of_nodes ? 0 : cost->seconds / costs.seconds);
  }
  print_table(&table, "  ");
}

static void print_text(const Bench *bench) {
  const Case *end = bench->cases + bench->case_count;
  double best = 0;
  for (const Case *c = bench->cases; c < end; c++)
    if (!c->refusal && rows_per_second(c) > best) best = rows_per_second(c);

  Table table = table_aligned(command_arena, "llrrrrl");
  table_add_titles(&table, "model||rows|median|fastest|rows/s|");
  for (const Case *c = bench->cases; c < end; c++) {
    table_add_text(&table, c > bench->cases && c[-1].path == c->path ? "" : c->path);
    table_add_text(&table, sizes_text(c));
    table_add_text(&table, FORMAT("%" PRId64, c->rows));
    table_add_text(&table, c->refusal ? "refused" : duration(c->latency.median));
    table_add_text(&table, c->refusal ? "" : duration(c->latency.fastest));
    table_add_text(&table, c->refusal ? "" : figure(rows_per_second(c)));
    table_add_bar(&table, c->refusal ? 0 : rows_per_second(c) / best);
  }
  print_table(&table, "");

  for (const Case *c = bench->cases; c < end; c++) {
    if (!c->nodes.count) continue;
    const char *sizes = PRINTABLE(sizes_text(c));
    print_colored("\n" BOLD "%s" PLAIN "%s%s\n", PRINTABLE(c->path), *sizes ? "  " : "", sizes);
    print_costs(costs_by_operator(c->nodes), false);
    putchar('\n');
    print_costs(c->nodes, true);
  }
}

static void json_costs(Json *json, const char *key, Costs costs, bool of_nodes) {
  json_begin_array(json, key);
  for (size_t index = 0; index < costs.count; index++) {
    json_begin_object(json, NULL);
    if (of_nodes) json_string(json, "node", costs.items[index].node);
    json_string(json, "op", costs.items[index].op_type);
    json_integer(json, "steps", costs.items[index].steps);
    json_rounded(json, "seconds", costs.items[index].seconds, 6);
    json_end_object(json);
  }
  json_end_array(json);
}

static void json_case(Json *json, const Case *c, bool with_costs) {
  json_begin_object(json, NULL);
  json_string(json, "model", c->path);
  json_begin_object(json, "dims");
  for (int index = 0; index < c->sweep_count; index++)
    if (c->sizes[index] >= 0) json_integer(json, c->sweeps[index].symbol, c->sizes[index]);
  json_end_object(json);
  json_integer(json, "rows", c->rows);
  if (c->refusal) {
    json_string(json, "refused", c->refusal);
    json_end_object(json);
    return;
  }
  json_integer(json, "runs", c->latency.runs);
  json_rounded(json, "median_seconds", c->latency.median, 6);
  json_rounded(json, "fastest_seconds", c->latency.fastest, 6);
  json_rounded(json, "p90_seconds", c->latency.slow, 6);
  json_rounded(json, "rows_per_second", rows_per_second(c), 6);
  if (with_costs) {
    json_costs(json, "ops", costs_by_operator(c->nodes), false);
    json_costs(json, "nodes", c->nodes, true);
  }
  json_end_object(json);
}

static void print_json(const Bench *bench) {
  Json *json = begin_document();
  json_begin_array(json, "cases");
  for (int index = 0; index < bench->case_count; index++)
    json_case(json, &bench->cases[index], has_flag(bench->arguments, FLAG_OPS));
  json_end_array(json);
  end_document(json);
}

// Returns the exit status.
static int report_refusals(const Bench *bench) {
  int status = 0;
  for (const Case *c = bench->cases; c < bench->cases + bench->case_count; c++) {
    if (!c->refusal) continue;
    const char *sizes = *sizes_text(c) ? sizes_text(c) : "its made-up inputs";
    print_error(FORMAT("\"%s\" refuses %s: %s", PRINTABLE(c->path), PRINTABLE(sizes), c->refusal));
    status = STATUS_ERROR;
  }
  return status;
}

static int run_bench(const Arguments *arguments) {
  Bench bench = bench_of(arguments);
  gimbal_options *options = session_options(arguments);
  const Words *paths = &arguments->operands;
  gimbal_model **models = ALLOCATE(gimbal_model *, paths->count);
  for (int index = 0; index < paths->count; index++)
    models[index] = load_model(paths->items[index]);
  require_symbols(arguments, models, paths->count);
  for (int index = 0; index < paths->count; index++) {
    measure_model(&bench, paths->items[index], models[index], options);
    gimbal_model_free(models[index]);
  }
  gimbal_options_free(options);
  progress("");
  (has_flag(arguments, FLAG_JSON) ? print_json : print_text)(&bench);
  return report_refusals(&bench);
}

const Command command_bench = {
    .name = "bench",
    .synopsis = "MODEL... [--dim batch=1,8,32] [--ops]",
    .summary = "Measure latency and rows per second",
    .details = "Inputs are made up. --dim takes a list of sizes here, and each model is measured\n"
               "at every combination of those of its own symbols. If it refuses one, the rest\n"
               "are still measured, and the exit status is 1.\n",
    .least_operands = 1,
    .most_operands = ANY_NUMBER,
    .flags = FLAG(OPS) | FLAG(SECONDS) | FLAG(DIM) | FLAG(BATCH_AXIS) | FLAG(SEED) | SESSION_FLAGS,
    .run = run_bench,
};
