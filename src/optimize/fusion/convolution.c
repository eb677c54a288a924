#include "optimize/fusion/convolution_passes.h"
#include "optimize/integer/passes.h"

const Pass convolution_passes[] = {
    {"convolution epilogues", LEVEL_EXTENDED, fuse_convolution_epilogues},
    {"postpone resizes", LEVEL_ALL, postpone_resizes},
    {"pixel shuffles", LEVEL_ALL, reorder_shuffled_filters},
    {"channels last", LEVEL_ALL, put_channels_last},
    {"normalization epilogues", LEVEL_ALL, fuse_convolution_epilogues},
    {"residuals of levels", LEVEL_ALL, fuse_level_residuals},
    {"depthwise blocks", LEVEL_ALL, fuse_depthwise_blocks},
    {"planar outputs", LEVEL_ALL, write_planar_outputs},
    {"convolution prologues", LEVEL_ALL, fuse_convolution_prologues},
    {0},
};
