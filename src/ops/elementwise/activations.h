// Functions of one number that have up to two parameters.
#pragma once

#include "ops/core/operator.h"

typedef struct {
  int kind; // An ActivationKind if it is below ACTIVATION_KIND_COUNT
  float alpha, beta;
  const char *alpha_name, *beta_name; // The attributes that replace those defaults
} Curve;

// The function that FusedGemm's attribute `activation` names, with its parameters. The kind is
// ACTIVATION_NONE if there is none.
Curve parse_named_curve(ParseContext *ctx);
// The output may be the input.
Status apply_curve(Pool *pool, const Curve *curve, const Tensor *input, Tensor *output);
