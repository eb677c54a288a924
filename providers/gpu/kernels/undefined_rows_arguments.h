// For undefined_rows.cl.

typedef struct {
  Layout rows; // Where each starts in the mask
  int column;  // Its stride between keys
  int keys, padded_keys;
  int poisons; // A row that is all minus infinity gets a NaN
} MaskCopy;

typedef struct {
  Layout rows, values,
      mask_rows;              // Where a query's output, head of values and row of the mask start
  int value_row, mask_column; // Strides between keys
  int keys, value_size;
} Clearing;
