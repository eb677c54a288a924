#include <string.h>

#include "commands.h"

// NULL if the provider can be used.
static const char *what_is_missing(const char *name) {
  gimbal_options *options;
  require(gimbal_options_new(&options));
  gimbal_error *error = gimbal_options_add_provider(options, name, NULL, NULL, 0);
  const char *message = error ? FORMAT("%s", gimbal_error_message(error)) : NULL;
  gimbal_error_free(error);
  gimbal_options_free(options);
  const char *lead = FORMAT("%s: ", name);
  return message && !strncmp(message, lead, strlen(lead)) ? message + strlen(lead) : message;
}

static int providers(const Arguments *arguments) {
  Table table = table_aligned(command_arena, "ll");
  Json *json = begin_document();
  json_begin_array(json, "providers");
  const char *name;
  for (size_t index = 0; (name = gimbal_provider_known(index)); index++) {
    const char *missing = what_is_missing(name);
    table_add_text(&table, name);
    table_add_text(&table, missing ? missing : "ready");
    json_begin_object(json, NULL);
    json_string(json, "name", name);
    json_bool(json, "ready", !missing);
    if (missing) json_string(json, "missing", missing);
    json_end_object(json);
  }
  json_end_array(json);
  if (has_flag(arguments, FLAG_JSON))
    end_document(json);
  else
    print_table(&table, "");
  return 0;
}

const Command command_providers = {
    .name = "providers",
    .synopsis = "",
    .summary = "List the execution providers, and what each one lacks",
    .details = "gimbal inspect MODEL --provider NAME shows which nodes a provider takes.\n",
    .run = providers,
};
