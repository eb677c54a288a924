#include "optimize/fusion/convolution_passes.h"

const Pass convolution_passes[] = {
    {"convolution epilogues", LEVEL_EXTENDED, fuse_convolution_epilogues},
    {"postpone resizes", LEVEL_ALL, postpone_resizes},
    {"pixel shuffles", LEVEL_ALL, reorder_shuffled_filters},
    {"channels last", LEVEL_ALL, put_channels_last},
    {"normalization epilogues", LEVEL_ALL, fuse_convolution_epilogues},
    {"depthwise blocks", LEVEL_ALL, fuse_depthwise_blocks},
    {"planar outputs", LEVEL_ALL, write_planar_outputs},
    {"convolution prologues", LEVEL_ALL, fuse_convolution_prologues},
    {0},
};
