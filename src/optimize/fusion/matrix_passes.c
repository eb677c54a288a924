#include "optimize/fusion/matrix_passes.h"
#include "optimize/portable/passes.h"

const Pass early_passes[] = {
    {"empty axes", LEVEL_EXTENDED, rule_out_empty_axes},
    {"tied transposes", LEVEL_EXTENDED, skip_tied_transposes},
    {0},
};

const Pass checking_passes[] = {{"empty axes", LEVEL_EXTENDED, rule_out_empty_axes}, {0}};

const Pass provider_passes[] = {
    {"foreign fusions", LEVEL_EXTENDED, spell_out_foreign_fusions},
    {"activation patterns", LEVEL_EXTENDED, fuse_activation_patterns},
    {"normalization patterns", LEVEL_EXTENDED, fuse_normalization_patterns},
    {"group patterns", LEVEL_EXTENDED, fuse_group_patterns},
    {"postpone expands", LEVEL_EXTENDED, postpone_expands},
    {"rotary embedding", LEVEL_EXTENDED, fuse_rotary_patterns},
    {"einsum patterns", LEVEL_EXTENDED, spell_out_einsums},
    {"attention", LEVEL_EXTENDED, fuse_attention},
    {0},
};

const Pass pattern_passes[] = {
    {"foreign fusions", LEVEL_EXTENDED, spell_out_foreign_fusions},
    {"activation patterns", LEVEL_EXTENDED, fuse_activation_patterns},
    {"normalization patterns", LEVEL_EXTENDED, fuse_normalization_patterns},
    {"group patterns", LEVEL_EXTENDED, fuse_group_patterns},
    {0},
};

const Pass matrix_passes[] = {
    {"postpone expands", LEVEL_EXTENDED, postpone_expands},
    {"rotary embedding", LEVEL_EXTENDED, fuse_rotary_patterns},
    {"einsum patterns", LEVEL_EXTENDED, spell_out_einsums},
    {"attention", LEVEL_EXTENDED, fuse_attention},
    {"relative positions", LEVEL_EXTENDED, fuse_relative_positions},
    {"column scales", LEVEL_EXTENDED, fold_column_scales},
    {"linear epilogues", LEVEL_EXTENDED, fuse_linear},
    {"cross caches", LEVEL_EXTENDED, share_cross_caches},
    {"tied embeddings", LEVEL_EXTENDED, tie_embeddings},
    {"embeddings in files", LEVEL_EXTENDED, leave_embeddings_in_files},
    {0},
};
