// Part of gimbal.h: inspecting, checking and repairing a model's axes.
#ifndef GIMBAL_AXES_H
#define GIMBAL_AXES_H

#include "gimbal.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- Options. Every function that takes them accepts NULL for the defaults.

typedef struct gimbal_axes_options gimbal_axes_options;

typedef enum {
  GIMBAL_AXES_PROBE,   // 1 by default. With 0, gimbal_model_check does not run the model
  GIMBAL_AXES_SHAPES,  // With 1, gimbal_model_inspect lists every tensor
  GIMBAL_AXES_THREADS, // For probing, as GIMBAL_THREADS
  GIMBAL_AXES_SEED,    // Of made-up inputs
  GIMBAL_AXES_ASSUME,  // A sum of gimbal_assumption; 0 by default
} gimbal_axes_setting;

// What the caller knows, and the file does not say, about the axes of gimbal_axes_options_axis.
typedef enum {
  GIMBAL_ASSUME_LENGTH = 1,        // A divisor that equals the size, or the last index, follows it
  GIMBAL_ASSUME_WINDOWS = 2,       // Windows, pools, cuts and padding keep their size
  GIMBAL_ASSUME_INTERPOLATION = 4, // An image's learned positions are to be resized, bicubically
} gimbal_assumption;

enum { GIMBAL_NO_BATCH = -1 };

GIMBAL_API gimbal_error *gimbal_axes_options_new(gimbal_axes_options **options);
GIMBAL_API void gimbal_axes_options_free(gimbal_axes_options *options);
GIMBAL_API gimbal_error *gimbal_axes_options_set(gimbal_axes_options *options,
                                                 gimbal_axes_setting setting, int64_t value);
// Says which axis of an input is the batch, or GIMBAL_NO_BATCH. Otherwise it is axis 0, unless a
// symbol's name or the model's use of the input says something else. A repair changes answers that
// a model already gives only if this or the axis's name says that it is a batch. An input or a
// symbol that the model lacks is an error of the call that uses the options.
GIMBAL_API gimbal_error *gimbal_axes_options_batch_axis(gimbal_axes_options *options,
                                                        const char *input, int axis);
// Makes gimbal_model_check, gimbal_model_fix and gimbal_models_probe work on this axis, such as a
// length or a height, instead of the batch. Axes with the same `symbol` have one size; with NULL,
// an axis keeps its own or is called INPUT_AXIS. Row counts then are the sizes to probe, and
// GIMBAL_UNBATCHABLE means that weights are tied to the size.
GIMBAL_API gimbal_error *gimbal_axes_options_axis(gimbal_axes_options *options, const char *input,
                                                  int axis, const char *symbol);
// Gives a symbol a size: in inferred shapes, in made-up inputs, and for gimbal_model_pin.
GIMBAL_API gimbal_error *gimbal_axes_options_size(gimbal_axes_options *options, const char *symbol,
                                                  int64_t size);
// The row counts to probe: 1, 2, 5 and 32 by default, or fewer for a slow model. With a NULL
// `input` they are for all inputs; with a name, that input gets its own, either one count or one
// for each of the common counts.
GIMBAL_API gimbal_error *gimbal_axes_options_rows(gimbal_axes_options *options, const char *input,
                                                  const int64_t *counts, size_t count);
// Work with these options asks `interrupted` often, on the calling thread, and ends with
// GIMBAL_TERMINATED if the answer is true. To cancel from elsewhere, let it read an atomic flag.
GIMBAL_API void gimbal_axes_options_poll(gimbal_axes_options *options,
                                         bool (*interrupted)(void *user), void *user);
// Before each run of a probe, `progress` is told what is being run, and how many of that stage's
// runs are done. It is called on the calling thread.
GIMBAL_API void gimbal_axes_options_progress(gimbal_axes_options *options,
                                             void (*progress)(void *user, const char *stage,
                                                              size_t done, size_t total),
                                             void *user);

// ---- Reports, which never change and depend on no other handle

typedef struct gimbal_report gimbal_report;

// The numbers are the exit statuses of `gimbal check`.
typedef enum {
  GIMBAL_HEALTHY = 0,     // Every row count gives each row its own answer
  GIMBAL_FROZEN = 3,      // Some row counts are refused or declared away; repairable
  GIMBAL_SILENT = 4,      // Some row counts give wrong shapes or values; repairable
  GIMBAL_UNBATCHABLE = 5, // Rows depend on each other
  GIMBAL_UNKNOWN = 6,     // The analysis stopped; also for a report that gives no verdict
} gimbal_verdict;

typedef enum {
  GIMBAL_TEXT,
  GIMBAL_COLORED_TEXT, // With a terminal's escape sequences
  GIMBAL_JSON,
  GIMBAL_HTML, // A self-contained page; only from gimbal_model_check
} gimbal_format;

// Of the model that was checked or given to gimbal_model_fix.
GIMBAL_API gimbal_verdict gimbal_report_verdict(const gimbal_report *report);
// Ends in a line break, and is safe to print. NULL for a format that the report does not have.
GIMBAL_API const char *gimbal_report_text(const gimbal_report *report, gimbal_format format);
// Writes that text to a file, whole or not at all.
GIMBAL_API gimbal_error *gimbal_report_save(const gimbal_report *report, gimbal_format format,
                                            const char *path);
GIMBAL_API void gimbal_report_free(gimbal_report *report);

// ---- Looking

// Where gimbal_model_check takes each input to have its batch: an axis, or GIMBAL_NO_BATCH. `axes`
// has an entry for each of the signature's GIMBAL_INPUTS. The model is not run.
GIMBAL_API gimbal_error *gimbal_model_batch_axes(const gimbal_model *model,
                                                 const gimbal_axes_options *options, int *axes,
                                                 size_t count);
// Inputs and outputs with the state of each axis, the axes that must agree, and operator counts.
GIMBAL_API gimbal_error *gimbal_model_inspect(const gimbal_model *model,
                                              const gimbal_axes_options *options,
                                              gimbal_report **report);
// Feeds each model each row count, and tabulates: right, refused or wrong.
GIMBAL_API gimbal_error *gimbal_models_probe(const gimbal_model *const *models, size_t count,
                                             const gimbal_axes_options *options,
                                             gimbal_report **report);
// The verdict on the batch axis, every culprit, and the remedy.
GIMBAL_API gimbal_error *gimbal_model_check(const gimbal_model *model,
                                            const gimbal_axes_options *options,
                                            gimbal_report **report);

// ---- Rewriting. The result is a new model, to be saved with gimbal_model_save.

// Puts the inferred shapes into value_info. `report` may be NULL.
GIMBAL_API gimbal_error *gimbal_model_infer(const gimbal_model *model,
                                            const gimbal_axes_options *options,
                                            gimbal_model **inferred, gimbal_report **report);
// Opens the batch axis of a frozen or silent model, and verifies the result against the original.
// For any other verdict `*fixed` is NULL, which is no error: the report (may be NULL) says why.
GIMBAL_API gimbal_error *gimbal_model_fix(const gimbal_model *model,
                                          const gimbal_axes_options *options, gimbal_model **fixed,
                                          gimbal_report **report);
// Turns the symbols that have a size in `options` into numbers.
GIMBAL_API gimbal_error *gimbal_model_pin(const gimbal_model *model,
                                          const gimbal_axes_options *options,
                                          gimbal_model **pinned);

// ---- Made-up inputs

// Sets each NULL among `inputs`, which has an entry for each of the signature's GIMBAL_INPUTS, to a
// new value that the caller frees. Numbers are random; integers are valid as the indices, masks or
// lengths that the model uses them as. A symbol takes its size from the entries that are given,
// else from `options`; else it is 1 for the batch, and small for any other axis.
GIMBAL_API gimbal_error *gimbal_model_make_inputs(const gimbal_model *model,
                                                  const gimbal_axes_options *options,
                                                  gimbal_value **inputs, size_t count);

#ifdef __cplusplus
}
#endif

#endif
