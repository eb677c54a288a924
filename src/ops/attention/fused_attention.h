// The internal operator FusedAttention. With q, k and v its first inputs after their transposes,
//
//   scores = Where(condition == fill_where, fill, softcap(scale * q * k)) + bias + mask
//   output = Transpose(Softmax(scores) * v)
//
// where every step broadcasts as the node that it stands for does. The attribute `orders` holds the
// permutations of q, k, v and the output, ATTENTION_RANK entries each. Each head of k and v counts
// `groups` times, and they may be float16 or bfloat16. `refuses_empty` has a bit for each of q, k
// and v that may be empty only in an empty batch, as a Reshape to its own sizes demanded.
//
// With `bias_first` the bias is added before the Where. If `period` is not 0, the masks, biases and
// conditions with a bit in `split_inputs` meet the scores with their first axis split in two, of
// which the second has that size. The scores then keep the shape of the product.
#pragma once

enum { ATTENTION_RANK = 4 }; // At most; q, k and v have the same rank

enum {
  ATTENTION_QUERY,
  ATTENTION_KEY,
  ATTENTION_VALUE,
  ATTENTION_MASK,
  ATTENTION_BIAS,
  ATTENTION_CONDITION,
  // Optional: the shape that k or v has, before its transpose, once it is broadcast and its heads
  // are repeated.
  ATTENTION_KEY_SHAPE,
  ATTENTION_VALUE_SHAPE,
  ATTENTION_INPUTS,
};
