// Scaled dot-product attention, as every operator of that kind comes down to it.
#pragma once

#include "gpu/plan.h"

// A tensor seen as [entry of the batch, head, row, column]. All but the tensor count elements, and
// a stride of 0 repeats an axis.
typedef struct {
  const gimbal_tensor *tensor; // NULL if it is left out
  int start;
  int entry, head, row, column;
  int period; // See Attention.period
} Heads;

// What becomes of a query whose softmax is undefined. The numbers are FusedAttention's.
typedef enum {
  UNDEFINED_ROWS_NAN,  // As the formula has it
  MASKED_ROWS_ZERO,    // Zeros if every key is hidden, or scores minus infinity
  UNDEFINED_ROWS_ZERO, // Zeros also if a score is NaN or infinite
} UndefinedRows;

//   scores = Where(condition == fill_where, fill, softcap(scale * query * key)) + bias + mask
//   output = Softmax(scores) * value
typedef struct {
  int batch, heads;
  int key_heads; // Head h reads the keys and values of head h / (heads / key_heads)
  int queries, keys, key_size, value_size;
  Heads query, output; // Their rows are the queries. Real tensors may each have another type
  Heads key, value;    // Their rows are the keys
  float scale;
  float softcap; // If positive, a score x becomes softcap * tanh(x / softcap)
  UndefinedRows undefined_rows;

  // Optional, with a row for each query and a column for each key. The condition is of bools.
  Heads mask, bias, condition;
  bool fill_where;
  float fill;
  bool bias_first; // The bias is added before the Where
  // If not 0, these three have entry e at e / period * their period + e % period * their entry.
  int period;

  // Keys can also be hidden by position, and then not even a NaN in them or their values counts.
  // Query i stands at position i + offset.
  const gimbal_tensor *key_counts; // An int32 from 0 to `keys` for each entry; or NULL
  int offset;
  bool offsets_by_count; // Each entry's key count is added to the offset, which is then at least 0
  bool causal;           // Hides the keys after the query's position
  int window;            // If positive, hides the keys at position - window and before

  // Each head has one more score, with weight but no value: from `sinks`, or else 0.
  bool has_sinks;
  const gimbal_tensor *sinks;
} Attention;

float default_scale(int key_size);
// The fastest way there is: a vendor's routine, our tiled kernel, or two products around a softmax.
void emit_attention(Planner *planner, const Attention *attention);

// ---- Views. Each is empty if the tensor is NULL.

// Of up to four axes, which are the last ones. Those of size 1 are repeated.
Heads heads_of(const gimbal_tensor *tensor);
// Of a tensor [entry, row, ...] whose heads, each of so many columns, lie side by side.
Heads heads_within(const gimbal_tensor *tensor, int first_column, int columns);
// Of a tensor of any shape, whose elements are in the order of the view's axes.
Heads dense_heads(const gimbal_tensor *tensor, int heads, int rows, int columns);

// Like `attach`, from the view's start.
void attach_heads(Planner *planner, Launch *launch, int slot, const Heads *heads);

// A copy between views, whose tensors may have different real types.
typedef struct {
  Heads from, to;
  int batch, heads, rows, columns; // Of the target
  int group;                       // If not 0, so many of its heads come from one
  int padding;                     // So many of its last rows become zeros
  Heads live_rows;                 // In place of that: an int32 for each entry
  Heads bias;                      // Added to each row, with the heads side by side
} Copying;

void emit_copy(Planner *planner, const Copying *copying);
