// A product of matrices. A group makes one tile of it, and each thread SPAN by SPAN elements.

enum { SIDE = 16, TILE = SIDE * SPAN, LOADS = 4, DEPTH = LOADS * THREADS / TILE };

// One thread's share of the two slices that begin at a depth. It is zero past the ends.
typedef struct {
  float left[LOADS], right[LOADS];
} Share;

FUNCTION Share read_share(const Arguments *arguments, Operands operands, int left, int first_row,
                          Column column, int depth) {
  const Product *product = &arguments->of.product;
  Share share;
#pragma unroll
  for (int i = 0; i < LOADS; i++) {
    const int row = first_row + (i * THREADS + THREAD) / DEPTH;
    const int left_k = depth + THREAD % DEPTH, right_k = depth + (i * THREADS + THREAD) / TILE;
    share.left[i] = row < product->rows && left_k < product->depth
                        ? READ(SOURCE, left + row * product->left_row + left_k * product->left_depth)
                        : 0;
    share.right[i] = right_k < product->depth ? read_column(arguments, operands, column, right_k) : 0;
  }
  return share;
}

KERNEL {
  const Operands operands = OPERANDS;
  const Product *product = &arguments.of.product;
  SHARED float lefts[DEPTH][TILE + 1], rights[DEPTH][TILE], results[SPAN * SPAN][THREADS];
  const int across = (product->columns + TILE - 1) / TILE, down = (product->rows + TILE - 1) / TILE;
  const int first_column = GROUP % across * TILE, first_row = GROUP / across % down * TILE;
  const int batch = GROUP / across / down, x = THREAD % SIDE, y = THREAD / SIDE;
  const int left = locate(&product->left_batches, batch);
  const Column source =
      find_column(&arguments, batch, min(first_column + THREAD % TILE, product->columns - 1));

  float sums[SPAN * SPAN] = {0};
  Share share = read_share(&arguments, operands, left, first_row, source, 0);
  for (int depth = 0; depth < product->depth; depth += DEPTH) {
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
      lefts[THREAD % DEPTH][(i * THREADS + THREAD) / DEPTH] = share.left[i];
      rights[(i * THREADS + THREAD) / TILE][THREAD % TILE] = share.right[i];
    }
    BARRIER;
    // The next slices are on their way while these are multiplied.
    share = read_share(&arguments, operands, left, first_row, source, depth + DEPTH);
#pragma unroll
    for (int k = 0; k < DEPTH; k++)
#pragma unroll
      for (int i = 0; i < SPAN * SPAN; i++)
        sums[i] += lefts[k][y * SPAN + i / SPAN] * rights[k][x + i % SPAN * SIDE];
    BARRIER;
  }

  // By way of memory, so that the code of `finish` is there only once.
#pragma unroll
  for (int i = 0; i < SPAN * SPAN; i++)
    results[i][THREAD] = sums[i];
#pragma unroll 1
  for (int i = 0; i < SPAN * SPAN; i++) {
    const int row = first_row + y * SPAN + i / SPAN, column = first_column + x + i % SPAN * SIDE;
    if (row >= product->rows || column >= product->columns) continue;
    float result = product->alpha * results[i][THREAD];
    if (operands.at[THIRD])
      result += product->beta * READ(THIRD, batch * product->bias_batch + row * product->bias_row +
                                                column * product->bias_column);
    finish(&arguments.chain, operands, result, output_position(&arguments, batch, row, column));
  }
}
