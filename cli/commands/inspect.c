#include "commands.h"
#include "handles.h"

static void print_placements_as_json(Json *json, const gimbal_session *session) {
  json_begin_array(json, "placements");
  gimbal_placement placement;
  for (size_t index = 0; gimbal_session_placement(session, index, &placement); index++) {
    json_begin_object(json, NULL);
    json_string(json, "node", placement.node);
    json_string(json, "op", placement.op_type);
    json_string(json, "provider", placement.provider);
    if (placement.reason) json_string(json, "reason", placement.reason);
    json_end_object(json);
  }
  json_end_array(json);
}

static void print_placements(const gimbal_session *session) {
  Table table = table_aligned(command_arena, "llll");
  table_add_titles(&table, "node|operator|runs on|because");
  gimbal_placement placement;
  size_t count = 0, on_cpu = 0;
  for (; gimbal_session_placement(session, count, &placement); count++) {
    table_add_text(&table, placement.node);
    table_add_text(&table, placement.op_type);
    table_add_text(&table, placement.provider);
    table_add_text(&table, placement.reason ? placement.reason : "");
    on_cpu += placement.reason != NULL;
  }
  putchar('\n');
  if (count) print_table(&table, "");
  if (count)
    printf("\n%zu of %zu nodes stay on the CPU\n", on_cpu, count);
  else
    puts("every node runs on the CPU");
}

static void print_with_placements(const Arguments *arguments, const gimbal_model *model,
                                  const gimbal_report *report) {
  gimbal_options *options = session_options(arguments);
  gimbal_options_log(options, GIMBAL_LOG_FATAL, NULL, NULL); // The table says it all
  gimbal_session *session;
  require(gimbal_session_new(model, options, &session));
  if (has_flag(arguments, FLAG_JSON)) {
    Json *json = begin_document();
    json_members_of(json, gimbal_report_text(report, GIMBAL_JSON));
    print_placements_as_json(json, session);
    end_document(json);
  } else {
    print_result(arguments, report, NULL);
    print_placements(session);
  }
  gimbal_session_free(session);
  gimbal_options_free(options);
}

static int inspect(const Arguments *arguments) {
  gimbal_axes_options *options = axes_options(arguments);
  gimbal_model *model = load_model(arguments->operands.items[0]);
  gimbal_report *report;
  require(gimbal_model_inspect(model, options, &report));
  if (has_flag(arguments, FLAG_PROVIDER))
    print_with_placements(arguments, model, report);
  else
    print_result(arguments, report, NULL);
  gimbal_report_free(report);
  gimbal_model_free(model);
  gimbal_axes_options_free(options);
  return 0;
}

const Command command_inspect = {
    .name = "inspect",
    .synopsis = "MODEL [--shapes]",
    .summary = "Show a model's inputs, outputs, axes and operators",
    .details = "An axis is fixed, a symbol, or unspecified. Axes that share a symbol must agree.\n"
               "With --provider, also where each node of the optimized graph runs, and why.\n",
    .least_operands = 1,
    .most_operands = 1,
    .flags = FLAG(SHAPES) | FLAG(DIM) | FLAG(BATCH_AXIS) | FLAG(PROVIDER) | FLAG(LEVEL) |
             FLAG(OPERATORS) | FLAG(CONFIG),
    .run = inspect,
};
