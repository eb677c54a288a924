#include "optimize/portable/passes.h"

// In the order that lets most models settle in one round.
const Pass portable_passes[] = {
    {"fold constants", LEVEL_BASIC, fold_constants},
    {"collapse shape arithmetic", LEVEL_BASIC, collapse_shape_arithmetic},
    {"inline branches", LEVEL_BASIC, inline_branches},
    {"shorten chains", LEVEL_BASIC, shorten_chains},
    {"remove no-ops", LEVEL_BASIC, remove_no_ops},
    {"merge common subexpressions", LEVEL_BASIC, merge_common_subexpressions},
    {"fold affine steps", LEVEL_BASIC, fold_affine_steps},
    {"fold padding", LEVEL_BASIC, fold_padding},
    {0},
};

const Pass pattern_keeping_passes[] = {
    {"fold constants", LEVEL_BASIC, fold_constants},
    {"inline branches", LEVEL_BASIC, inline_branches},
    {"remove no-ops", LEVEL_BASIC, remove_no_ops},
    {"fold affine steps", LEVEL_BASIC, fold_affine_steps},
    {"fold padding", LEVEL_BASIC, fold_padding},
    {0},
};
