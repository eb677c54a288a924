// For tile.cl: the right side of a product is a matrix in memory.

typedef struct {
  int start;
} Column;

FUNCTION Column find_column(const Arguments *arguments, int batch, int column) {
  const Product *product = &arguments->of.product;
  const Column found = {locate(&product->right_batches, batch) + column * product->right_column};
  return found;
}

FUNCTION float read_column(const Arguments *arguments, Operands operands, Column column, int k) {
  return READ(SECOND, column.start + k * arguments->of.product.right_depth);
}

FUNCTION int output_position(const Arguments *arguments, int batch, int row, int column) {
  return (batch * arguments->of.product.rows + row) * arguments->of.product.columns + column;
}
