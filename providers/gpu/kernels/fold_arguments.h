// What fold.cl, scan.cl and top.cl are told.
#ifndef GPU_FOLD_ARGUMENTS_H
#define GPU_FOLD_ARGUMENTS_H

enum { FOLD_SUM, FOLD_PRODUCT, FOLD_LARGEST, FOLD_SMALLEST };

typedef struct {
  Rows rows;
  int how;
  int element_size;       // 0 for real numbers
  int parts, part_length; // That each row is cut into
  int sharers;            // The threads that work on one part: a power of two
  int is_reversed;        // A sum runs from the end, or the last of equals wins
  int is_exclusive;
  int kept;     // How many of a row's best elements are wanted
  long neutral; // The result for no elements
} Fold;

#endif
