// Every option that has a key. All front ends set theirs through gimbal_options_configure, so a new
// one is a member of SessionOptions, a row here, and a line in docs/options.md.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/handles.h"
#include "base/ascii.h"

typedef struct Option Option;
typedef Status Parser(const Option *option, const char *value, gimbal_options *options);

struct Option {
  const char *key; // A final * stands for any ending
  Parser *parse;
  size_t offset;       // Of the member in gimbal_options
  int64_t most;        // For a number
  const char *choices; // The words for 0, 1 and so on, as in "red, green"
  const char *reason;  // Why other values than the choices are refused
  unsigned setting;    // The bit of the gimbal_setting that sets it too
};

static void *member(const Option *option, gimbal_options *options) {
  return (char *)options + option->offset;
}

static Status bad_value(const Option *option, const char *value, const char *expected) {
  return fail(INVALID_ARGUMENT, "the option %s is \"%s\", but must be %s", option->key, value,
              expected);
}

// -1 for anything but digits.
static int64_t whole_number(const char *value) {
  return *value && !value[strspn(value, "0123456789")] ? strtoll(value, NULL, 10) : -1;
}

// The position of `value` among `choices`, or -1.
static int find_choice(const char *choices, const char *value) {
  for (int index = 0;; index++) {
    const size_t length = strcspn(choices, ",");
    if (strlen(value) == length && ascii_same_start(choices, value, length)) return index;
    if (!choices[length]) return -1;
    choices += length + strlen(", ");
  }
}

// Into a bool.
static Status flag(const Option *option, const char *value, gimbal_options *options) {
  const int index = find_choice("0, 1", value);
  if (index < 0) return bad_value(option, value, "0 or 1");
  *(bool *)member(option, options) = index;
  return OK;
}

// Into a bool, which is set by the second of two words.
static Status either(const Option *option, const char *value, gimbal_options *options) {
  const int index = find_choice(option->choices, value);
  if (index < 0) return status_suffix(bad_value(option, value, "one of "), "%s", option->choices);
  *(bool *)member(option, options) = index;
  return OK;
}

// Into an int.
static Status count(const Option *option, const char *value, gimbal_options *options) {
  const int64_t number = whole_number(value);
  if (number < 0 || number > option->most)
    return status_suffix(bad_value(option, value, "from 0 to "), "%" PRId64, option->most);
  *(int *)member(option, options) = (int)number;
  return OK;
}

// Into an int64_t.
static Status bytes(const Option *option, const char *value, gimbal_options *options) {
  const int64_t number = whole_number(value);
  if (number < 0) return bad_value(option, value, "a number of bytes");
  *(int64_t *)member(option, options) = number;
  return OK;
}

// Into an enumeration, by word or by number.
static Status choice(const Option *option, const char *value, gimbal_options *options) {
  int64_t index = whole_number(value), last = 0;
  for (const char *cursor = option->choices; *cursor; cursor++)
    last += *cursor == ',';
  if (index < 0) index = find_choice(option->choices, value);
  if (index < 0 || index > last)
    return status_suffix(bad_value(option, value, "one of "), "%s", option->choices);
  *(int *)member(option, options) = (int)index;
  return OK;
}

// The same as ONNX Runtime spells it, where choices past `most` all mean `most`.
static Status ort_choice(const Option *option, const char *value, gimbal_options *options) {
  const bool has_prefix = ascii_same_start(value, "ort_", strlen("ort_"));
  int64_t index = whole_number(value);
  if (index < 0) index = find_choice(option->choices, value + (has_prefix ? strlen("ort_") : 0));
  if (index < 0) return status_suffix(bad_value(option, value, "one of "), "%s", option->choices);
  if (option->most == 1)
    *(bool *)member(option, options) = index;
  else
    *(int *)member(option, options) = (int)min_i64(index, option->most);
  return OK;
}

// Into a const char *, which is NULL for no text.
static Status text(const Option *option, const char *value, gimbal_options *options) {
  *(const char **)member(option, options) = *value ? arena_string(options->arena, value) : NULL;
  return OK;
}

// Asks for nothing that Gimbal would have to do or leave undone.
static Status hint(const Option *option, const char *value, gimbal_options *options) { return OK; }

// Only the `choices` ask for what Gimbal does anyway.
static Status refused(const Option *option, const char *value, gimbal_options *options) {
  if (find_choice(option->choices, value) >= 0) return OK;
  return fail(UNSUPPORTED, "the option %s cannot be \"%s\": %s", option->key, value,
              option->reason);
}

// ONNX Runtime's interfaces act on these themselves, before they load the model.
static Status for_loading(const Option *option, const char *value, gimbal_options *options) {
  if (!options->strict_keys) return OK;
  return fail(UNSUPPORTED, "the option %s belongs to ONNX Runtime's interfaces", option->key);
}

#define IN(name) .offset = offsetof(gimbal_options, session.name)
#define ALSO(name) .setting = 1U << (name)
#define ONLY(values, why) refused, .choices = (values), .reason = (why)
#define BY_CLAIM "each node goes to the first provider that takes it"

// The first row that has a key counts.
static const Option table[] = {
    {"gimbal.threads", count, IN(threads), .most = MOST_THREADS, ALSO(GIMBAL_THREADS)},
    {"gimbal.inter_threads", count, IN(inter_threads), .most = MOST_THREADS,
     ALSO(GIMBAL_INTER_THREADS)},
    {"gimbal.parallel", flag, IN(parallel), ALSO(GIMBAL_PARALLEL)},
    {"gimbal.level", choice, IN(level), .choices = "disable, basic, extended, all",
     ALSO(GIMBAL_LEVEL)},
    {"gimbal.strict_symbols", flag, IN(strict_symbols), ALSO(GIMBAL_STRICT_SYMBOLS)},
    {"gimbal.keep_memory", flag, IN(keep_memory), ALSO(GIMBAL_KEEP_MEMORY)},
    {"gimbal.plan_memory", flag, IN(plan_memory), ALSO(GIMBAL_PLAN_MEMORY)},
    {"gimbal.winograd", flag, IN(tuning.winograd), ALSO(GIMBAL_WINOGRAD)},
    {"gimbal.precision", either, IN(tuning.may_round), .choices = "float32, bfloat16"},
    {"gimbal.memory_limit", bytes, IN(memory_limit), ALSO(GIMBAL_MEMORY_LIMIT)},
    {"gimbal.seed", text, IN(seed)},
    {"gimbal.cache_dir", text, IN(cache_folder)},
    {"gimbal.strict_keys", flag, .offset = offsetof(gimbal_options, strict_keys)},

    // ONNX Runtime's keys that act
    {"session.intra_op.allow_spinning", flag, IN(spin), ALSO(GIMBAL_SPIN)},
    {"session.inter_op.allow_spinning", flag, IN(inter_spin), ALSO(GIMBAL_SPIN)},
    {"session.force_spinning_stop", flag, IN(stops_spinning)},
    {"session.intra_op_thread_affinities", text, IN(affinities)},
    {"session.set_denormal_as_zero", flag, IN(flushes_subnormals)},
    {"session.strict_shape_type_inference", flag, IN(strict_claims)},
    {"session.disable_cpu_ep_fallback", flag, IN(forbids_cpu)},
    {"session.disable_model_compile", flag, IN(forbids_compiling)},
    {"session.record_ep_graph_assignment_info", flag, IN(records_placements)},
    {"session.disable_quant_qdq", flag, IN(keeps_qdq)},
    {"optimization.constant_folding_max_output_size_in_bytes", bytes, IN(most_folded_bytes)},
    {"optimization.disable_specified_optimizers", text, IN(disabled_optimizers)},
    {"session.optimized_model_external_initializers_file_name", text, IN(optimized_data_name)},
    {"session.model_external_initializers_file_folder_path", for_loading},
    {"session.intra_op_num_threads", count, IN(threads), .most = MOST_THREADS},
    {"session.inter_op_num_threads", count, IN(inter_threads), .most = MOST_THREADS},
    {"session.execution_mode", ort_choice, IN(parallel), .most = 1,
     .choices = "sequential, parallel"},
    {"session.graph_optimization_level", ort_choice, IN(level), .most = LEVEL_ALL,
     .choices = "disable_all, enable_basic, enable_extended, enable_layout, enable_all"},
    {"session.enable_cpu_mem_arena", flag, IN(keep_memory)},
    {"session.enable_mem_pattern", flag, IN(plan_memory)},
    {"session.optimized_model_filepath", text, IN(optimized_path)},
    {"session.enable_profiling", text, IN(profile_prefix)},

    // Those that ask for what Gimbal cannot do
    {"session.load_model_format", ONLY(", ONNX, ORT", "Gimbal reads no other format")},
    {"session.save_model_format", ONLY(", ONNX", "Gimbal writes only ONNX")},
    {"ep.context_enable", ONLY("0", "Gimbal saves no compiled models")},
    {"session.compile_only", ONLY("0", "Gimbal saves no compiled models")},
    {"session.gqa_value_layout", ONLY(", BNSH", "the values of a KV cache are laid out as BNSH")},
    {"session.collect_node_memory_stats_to_file", ONLY("", "Gimbal records no such statistics")},
    {"session.resource_cuda_partitioning_settings", ONLY("", BY_CLAIM)},
    {"session.layer_assignment_settings", ONLY("", BY_CLAIM)},
    {"session.name_based_layer_assignment", ONLY("", BY_CLAIM)},
    {"session.function_expansion_byte_limit", ONLY("", "set gimbal.memory_limit instead")},
    {"session.function_expansion_node_limit", ONLY("", "set gimbal.memory_limit instead")},

    // Those that allow less exact arithmetic, which Gimbal is free to decline
    {"optimization.enable_gelu_approximation", hint},
    {"optimization.enable_cast_chain_elimination", hint},
    {"session.enable_quant_qdq_cleanup", hint},
    {"session.enable_dq_matmulnbits_fusion", hint},
    {"session.qdq_matmulnbits_*", hint},
    // Those that ask for what always holds
    {"session.allow_released_opsets_only", hint},
    {"session.x64quantprecision", hint},
    {"session.disable_double_qdq_remover", hint},
    {"session.disable_qdq_constant_folding", hint},
    {"session.use_deterministic_compute", hint},
    // Those that tune ONNX Runtime's own machinery
    {"mlas.*", hint},
    {"session.disable_aot_function_inlining", hint},
    {"session.disable_prepacking", hint},
    {"session.dynamic_block_base", hint},
    {"session.external_data_loader.*", hint},
    {"session.graph_optimizations_loop_level", hint},
    {"session.inter_op.spin_*", hint},
    {"session.intra_op.spin_*", hint},
    {"session.node_partition_config_file", hint},
    {"session.optimized_model_external_initializers_min_size_in_bytes", hint},
    {"session.prepack.enable_parallel", hint},
    {"session.save_external_prepacked_constant_initializers", hint},
    {"session.use_device_allocator_for_initializers", hint},
    {"session.use_env_allocators", hint}, // libonnxruntime.so alone has any, and acts on them
    // Those that matter only with something that is refused
    {"ep.context_*", hint},
    {"ep.share_ep_contexts", hint},
    {"ep.stop_share_ep_contexts", hint},
    {"optimization.minimal_build_optimizations", hint},
    {"session.enable_saved_runtime_optimizations", hint},
    {"session.fail_on_suboptimal_compiled_model", hint},
    {"session.qdqisint8allowed", hint},
    {"session.use_ort_model_bytes_*", hint},
};

static bool has_key(const Option *option, const char *key) {
  const size_t length = strcspn(option->key, "*");
  return !strncmp(option->key, key, option->key[length] ? length : length + 1);
}

// The names under which ONNX Runtime has its keys. Any other belongs to the client.
static bool is_in_a_runtime_area(const char *key) {
  static const char *const areas[] = {"session.", "optimization.", "mlas.", "ep."};
  for (int i = 0; i < COUNT_OF(areas); i++)
    if (!strncmp(key, areas[i], strlen(areas[i]))) return true;
  return false;
}

static Status unknown_key(gimbal_options *options, const char *key) {
  if (options->strict_keys || !strncmp(key, "gimbal.", strlen("gimbal.")))
    return fail(INVALID_ARGUMENT, "there is no option \"%s\"", key);
  if (is_in_a_runtime_area(key))
    PUSH(options->arena, options->session.unknown_keys, arena_string(options->arena, key));
  return OK;
}

typedef struct {
  gimbal_options *options;
  const char *key, *value;
} Entry;

static Status apply_entry(void *context) {
  const Entry *entry = context;
  for (int i = 0; i < COUNT_OF(table); i++)
    if (has_key(&table[i], entry->key))
      return table[i].parse(&table[i], entry->value, entry->options);
  return unknown_key(entry->options, entry->key);
}

gimbal_error *gimbal_options_configure(gimbal_options *options, const char *key,
                                       const char *value) {
  if (!key || !value) return fail(INVALID_ARGUMENT, "an option's key or value is NULL");
  return guarded(apply_entry, &(Entry){options, key, value});
}

gimbal_error *gimbal_options_set(gimbal_options *options, gimbal_setting setting, int64_t value) {
  if ((unsigned)setting > GIMBAL_MEMORY_LIMIT)
    return fail(INVALID_ARGUMENT, "there is no setting number %d", setting);
  for (int i = 0; i < COUNT_OF(table); i++) {
    if (table[i].setting != 1U << setting) continue;
    char decimal[24];
    snprintf(decimal, sizeof decimal, "%" PRId64, table[i].parse == flag ? value != 0 : value);
    TRY(gimbal_options_configure(options, table[i].key, decimal));
  }
  return OK;
}
