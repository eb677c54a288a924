// For tile.cl: what patches.cl does, with three spatial axes.

typedef struct {
  int start, front, top, left;
} Column;

FUNCTION Column find_column(const Arguments *arguments, int group, int column) {
  const Window deep = OWN_ARGUMENTS(const VolumeProduct, *arguments)->deep, down = arguments->down,
               across = arguments->across;
  const Product *product = &arguments->of.product;
  const int line = column / across.output, plane = line / down.output, image = plane / deep.output;
  const Column found = {locate(&product->right_batches, image * product->batches + group),
                        plane % deep.output * deep.stride - deep.before,
                        line % down.output * down.stride - down.before,
                        column % across.output * across.stride - across.before};
  return found;
}

FUNCTION float read_column(const Arguments *arguments, Operands operands, Column column, unsigned k) {
  const Window deep = OWN_ARGUMENTS(const VolumeProduct, *arguments)->deep, down = arguments->down,
               across = arguments->across;
  const unsigned line = k / across.taps, plane = line / down.taps, channel = plane / deep.taps;
  const int z = column.front + (int)(plane - channel * deep.taps) * deep.dilation;
  const int y = column.top + (int)(line - plane * down.taps) * down.dilation;
  const int x = column.left + (int)(k - line * across.taps) * across.dilation;
  if (z < 0 || z >= deep.input || y < 0 || y >= down.input || x < 0 || x >= across.input) return 0;
  return READ(SECOND, column.start + ((channel * deep.input + z) * down.input + y) * across.input + x);
}

FUNCTION int output_position(const Arguments *arguments, int group, int row, int column) {
  const Product *product = &arguments->of.product;
  const int pixels = OWN_ARGUMENTS(const VolumeProduct, *arguments)->deep.output *
                     arguments->down.output * arguments->across.output;
  return ((column / pixels * product->batches + group) * product->rows + row) * pixels +
         column % pixels;
}
