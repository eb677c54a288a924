// Made-up sizes and inputs that a model accepts.
#pragma once

#include "axes/subject.h"

// A size for each open axis other than the batch, by axis_symbol, to int64_t: what the options
// give, what the model's own constraints imply, and otherwise the first of some small sizes at
// which its shapes work out.
Status sample_sizes(Subject *subject, const Map **sizes);

// Both fill the NULL entries of `inputs`, which has one for each of the subject's inputs. The first
// gives them `rows` rows, whatever they declare.
Status sample_rows(Subject *subject, int64_t rows, const Tensor **inputs);
// Symbols take their sizes from the entries that are given, or else from the options.
Status complete_inputs(Subject *subject, const Tensor **inputs);
