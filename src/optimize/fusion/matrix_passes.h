// The passes behind early_passes, pattern_passes and matrix_passes.
#pragma once

#include "optimize/match.h"

Status spell_out_foreign_fusions(Rewriter *rewriter);
Status fuse_activation_patterns(Rewriter *rewriter);
Status fuse_normalization_patterns(Rewriter *rewriter);
Status fuse_group_patterns(Rewriter *rewriter);
Status fuse_rotary_patterns(Rewriter *rewriter);
Status postpone_expands(Rewriter *rewriter);
Status spell_out_einsums(Rewriter *rewriter);
Status fuse_attention(Rewriter *rewriter);
Status fuse_relative_positions(Rewriter *rewriter);
Status fuse_linear(Rewriter *rewriter);
Status rule_out_empty_axes(Rewriter *rewriter);
Status skip_tied_transposes(Rewriter *rewriter);
Status share_cross_caches(Rewriter *rewriter);
Status tie_embeddings(Rewriter *rewriter);
Status leave_embeddings_in_files(Rewriter *rewriter);
