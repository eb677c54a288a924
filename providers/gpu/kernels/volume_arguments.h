// What volume.cl is told.
#ifndef GPU_VOLUME_ARGUMENTS_H
#define GPU_VOLUME_ARGUMENTS_H

typedef struct {
  Product product; // Where tile.cl finds it
  Window deep;
} VolumeProduct;

#endif
