#include "optimize/fusion/matrix_passes.h"

const Pass pattern_passes[] = {
    {"activation patterns", LEVEL_EXTENDED, fuse_activation_patterns},
    {"normalization patterns", LEVEL_EXTENDED, fuse_normalization_patterns},
    {0},
};

const Pass matrix_passes[] = {
    {"postpone expands", LEVEL_EXTENDED, postpone_expands},
    {"attention", LEVEL_EXTENDED, fuse_attention},
    {"linear epilogues", LEVEL_EXTENDED, fuse_linear},
    {"tied embeddings", LEVEL_EXTENDED, tie_embeddings},
    {0},
};
