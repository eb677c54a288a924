// What the files of the OpenVINO provider share.
#pragma once

#include "common/plugin.h"
#include "openvino/types.h"

typedef struct {
#define FUNCTION(result, name, ...)                                                                \
  result (*name)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses)
#include "openvino/functions.inc"
#undef FUNCTION
  ov_core_t *core;
} Library;

// Valid for good once load_library has succeeded.
extern Library ov;

// `path` is the library or its folder, or NULL to search.
bool load_library(const char *path, gimbal_failure *failure);
// True for success. Otherwise the failure says "cannot <action>", and OpenVINO's reason.
bool succeeded(ov_status_e status, const char *action, gimbal_failure *failure);

// What load_config may set for one device, and what the provider sets besides.
enum { MOST_CONFIGURED = 16, MOST_PROPERTIES = MOST_CONFIGURED + 8 };

// Keys and values in turn, which it does not own.
typedef struct {
  const char *words[2 * MOST_PROPERTIES];
  size_t count;
} Properties;

// Adds or replaces. There must be room.
void set_property(Properties *properties, const char *key, const char *value);

// The user's options. A string is empty if it was not given.
typedef struct {
  char *device, *threads, *streams, *cache_folder;
  const char *precision; // OpenVINO's word
  bool is_always_static;
  Properties configured; // By load_config. They override those that follow from the options
  char *config_words;
} Instance;

// `config` is JSON, or the path of a file that holds it. The library has been loaded.
bool load_config(Instance *instance, const char *config, gimbal_failure *failure);

const char *claim_node(void *instance, const gimbal_node *node);
bool compile_partition(void *instance, const gimbal_partition *partition, int threads,
                       void **result, gimbal_failure *failure);
void release_compiled(void *object);
bool bind_partition(void *object, const gimbal_schedule *schedule, void **result,
                    gimbal_failure *failure);
void release_bound(void *object);
bool run_partition(void *object, void *const *inputs, void *const *outputs,
                   gimbal_failure *failure);
