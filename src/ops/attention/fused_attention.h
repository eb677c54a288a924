// The internal operator FusedAttention. With q, k and v its first inputs after their transposes,
//
//   scores = Where(condition == fill_where, fill, softcap(scale * q * k)) + bias + mask
//   output = Transpose(Softmax(scores) * v)
//
// where every step broadcasts as the node that it stands for does. The attribute `orders` holds the
// permutations of q, k, v and the output, ATTENTION_RANK entries each. Each head of k and v counts
// `groups` times.
#pragma once

enum { ATTENTION_RANK = 4 }; // At most; q, k and v have the same rank

enum {
  ATTENTION_QUERY,
  ATTENTION_KEY,
  ATTENTION_VALUE,
  ATTENTION_MASK,
  ATTENTION_BIAS,
  ATTENTION_CONDITION,
  ATTENTION_INPUTS,
};
