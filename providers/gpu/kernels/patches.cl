// For tile.cl: a convolution as an implicit product. The weights are on the left, and each column
// on the right is the patch of the input under one output pixel of one image.

typedef struct {
  int start, top, left;
} Column;

FUNCTION Column find_column(const Arguments *arguments, int group, int column) {
  const Window down = arguments->down, across = arguments->across;
  const Product *product = &arguments->of.product;
  const int line = column / across.output, image = line / down.output;
  const Column found = {locate(&product->right_batches, image * product->batches + group),
                        line % down.output * down.stride - down.before,
                        column % across.output * across.stride - across.before};
  return found;
}

FUNCTION float read_column(const Arguments *arguments, Operands operands, Column column, unsigned k) {
  const Window down = arguments->down, across = arguments->across;
  const unsigned line = k / across.taps, channel = line / down.taps;
  const int y = column.top + (int)(line - channel * down.taps) * down.dilation;
  const int x = column.left + (int)(k - line * across.taps) * across.dilation;
  if (y < 0 || y >= down.input || x < 0 || x >= across.input) return 0;
  return READ(SECOND, column.start + (channel * down.input + y) * across.input + x);
}

FUNCTION int output_position(const Arguments *arguments, int group, int row, int column) {
  const Product *product = &arguments->of.product;
  const int pixels = arguments->down.output * arguments->across.output;
  return ((column / pixels * product->batches + group) * product->rows + row) * pixels +
         column % pixels;
}
