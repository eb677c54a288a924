// The environment: where messages go, and the threads and memory that sessions may share.
#pragma once

#include "shared_memory.h"
#include "threading.h"

typedef struct {
  int level;            // A gimbal_log_level, which has ONNX Runtime's numbers
  LogFunction function; // NULL for standard error
  void *user;
  char *id; // May be NULL
} Logger;

// A gimbal_logger, whose `logger` is a Logger.
void write_log(void *logger, int level, const char *message);
// The same, with the place in the source that the message comes from.
void write_log_from(const Logger *logger, int level, const char *place, const char *message);
// The lowest level that this thread logs now.
int log_threshold(const Logger *logger);

typedef struct {
  int level; // -1 for the session's
  char *tag; // Stands in for the session's id, unless it is NULL or empty
} RunLog;

// Applies to what this thread logs, until it is called with NULL.
void override_log(const RunLog *log);
OrtStatus *check_log_level(int64_t level);

// Without its id.
Logger env_logger(const OrtEnv *env);
// Makes a session run on the environment's threads.
OrtStatus *env_share_threads(const OrtEnv *env, gimbal_options *translated);
SharedMemory *env_memory(const OrtEnv *env);
