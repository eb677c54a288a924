// From arguments to the library's handles, and from its results to the user. The caller frees what
// is returned, and a failure ends the program.
#pragma once

#include "arguments.h"

gimbal_model *load_model(const char *path);

// From SESSION_FLAGS.
gimbal_options *session_options(const Arguments *arguments);
// Says where the trace is, if there is one, and frees the session.
void close_session(gimbal_session *session);

// From PROBE_FLAGS, --no-probe and --shapes.
gimbal_axes_options *axes_options(const Arguments *arguments);
// The same without --dim, for a command that reads that itself.
gimbal_axes_options *axes_options_without_sizes(const Arguments *arguments);

bool has_symbol(const gimbal_model *model, const char *symbol);
// Every symbol of --dim must be in an input of one of the models.
void require_symbols(const Arguments *arguments, gimbal_model *const *models, int count);
// What --dim gives for the symbol, or -1.
int64_t size_of_symbol(const Arguments *arguments, const char *symbol);

// Refuses to go on if `path` is the file `original`.
void protect_file(const char *original, const char *path);
// The value of a flag, or NULL. It must name no file of the model, which is the first operand.
const char *output_path(const Arguments *arguments, Flag flag, const gimbal_model *model);
// Prints a report and the path that was written, as text or JSON. Either may be NULL.
void print_result(const Arguments *arguments, const gimbal_report *report, const char *written);
