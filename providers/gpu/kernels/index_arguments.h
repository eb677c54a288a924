// What coordinates.cl, pick_blocks.cl and triangle.cl are told.
#ifndef GPU_INDEX_ARGUMENTS_H
#define GPU_INDEX_ARGUMENTS_H

// A pick is a tuple of coordinates, which names a block of the data's last axes.
typedef struct {
  int index_size, tuple_length, picks_per_batch;
  int extents[MOST_AXES];
  int element_size, block_size;
  int scatters;
} Picking;

typedef struct {
  int rows, columns, diagonal, is_upper, element_size;
} Triangle;

#endif
