// Part of gimbal.h: quantizing a model, and comparing two.
#ifndef GIMBAL_QUANTIZE_H
#define GIMBAL_QUANTIZE_H

#include "gimbal.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  GIMBAL_DYNAMIC_INT8, // Weights of products and embeddings; activations are scaled in each run
  GIMBAL_STATIC_INT8,  // Q/DQ nodes around products and convolutions; needs samples
  GIMBAL_WEIGHT_INT4,  // Weights of products alone, in blocks of 32
} gimbal_quantization;

typedef struct gimbal_quantize_options gimbal_quantize_options;

GIMBAL_API gimbal_error *gimbal_quantize_options_new(gimbal_quantization method,
                                                     gimbal_quantize_options **options);
GIMBAL_API void gimbal_quantize_options_free(gimbal_quantize_options *options);
// Calibrates to this percentile (above 50) of each activation, at either end. The default, 100, is
// the minimum and the maximum.
GIMBAL_API gimbal_error *gimbal_quantize_options_percentile(gimbal_quantize_options *options,
                                                            double percentile);
// Leaves the node of that name in float. A name that the model lacks is an error when quantizing.
GIMBAL_API gimbal_error *gimbal_quantize_options_keep_float(gimbal_quantize_options *options,
                                                            const char *node);
// Leaves in float each node of which `is_wanted` says false. NULL turns it off.
GIMBAL_API void gimbal_quantize_options_filter(gimbal_quantize_options *options,
                                               bool (*is_wanted)(void *user, const char *node,
                                                                 const char *op_type),
                                               void *user);
// The samples to calibrate on and to measure the error on; without any, it is measured on made-up
// inputs. They are asked for one at a time, each up to three times. `load` sets an entry of
// `inputs` for each of the signature's GIMBAL_INPUTS to a value that Gimbal frees, and returns a
// name for messages, which must last until its next call. If it returns NULL, quantizing ends with
// GIMBAL_TERMINATED.
GIMBAL_API void gimbal_quantize_options_samples(gimbal_quantize_options *options, size_t count,
                                                const char *(*load)(void *user, size_t index,
                                                                    gimbal_value **inputs),
                                                void *user);
// The same from the .npy, .npz and .pb files in a folder and its subfolders, adjusted to the
// inputs' types and ranks as `gimbal run` does. Several inputs have a subfolder each, named after
// the input, or share .npz files. Of this call and the one above, the last counts.
GIMBAL_API gimbal_error *gimbal_quantize_options_folder(gimbal_quantize_options *options,
                                                        const char *folder);
// `progress` is told of each sample, with a word for the stage, such as "calibrating".
GIMBAL_API void gimbal_quantize_options_progress(gimbal_quantize_options *options,
                                                 void (*progress)(void *user, const char *stage,
                                                                  size_t done, size_t total),
                                                 void *user);

// Checks the batch axis, then quantizes, keeping symbols and node names. For a model that silently
// mixes rows `*quantized` is NULL, which is no error: the report is then that of
// gimbal_model_check. Otherwise it has the verdict, the sizes, the outputs' errors and the layers
// that lose most. `axes` (may be NULL) serves the check and made-up inputs. With NULL for `report`,
// nothing is checked or measured.
GIMBAL_API gimbal_error *gimbal_model_quantize(const gimbal_model *model,
                                               const gimbal_quantize_options *options,
                                               const gimbal_axes_options *axes,
                                               gimbal_model **quantized, gimbal_report **report);

// Runs both models on the same inputs, one for each of the first's GIMBAL_INPUTS. Reports the
// outputs' errors, and the first tensor of the same name in both where they part.
GIMBAL_API gimbal_error *gimbal_models_compare(const gimbal_model *first,
                                               const gimbal_model *second,
                                               const gimbal_value *const *inputs, size_t count,
                                               gimbal_report **report);

#ifdef __cplusplus
}
#endif

#endif
