// What the host passes to the kernels of attention and of rotary embedding. See gpu/attention.h for
// the meaning of the members that it also has.
#ifndef GPU_ATTENTION_ARGUMENTS_H
#define GPU_ATTENTION_ARGUMENTS_H

#ifndef GPU_ARGUMENTS_H // A kernel's text begins with it
#include "gpu/kernels/arguments.h"
#endif

typedef struct {
  int entry, head, row, column, period;
} Strides;

// ---- attend.cl, merge_parts.cl and weigh_scores.cl

enum {
  BLOCK_KEYS = 64,
  PART_EXTRAS = 2, // After a part's output for a query: its largest score, and its sum of weights
};

enum {
  ATTEND_QUERY,
  ATTEND_KEY,
  ATTEND_VALUE,
  ATTEND_OUTPUT,
  ATTEND_MASK,
  ATTEND_BIAS,
  ATTEND_CONDITION,
  ATTEND_KEY_COUNTS,
  ATTEND_SINKS,
  ATTEND_FLOATS, // The parts, or the scores
};

typedef struct {
  Strides query, key, value, output, mask, bias, condition;
  int heads, group; // A group of heads shares its keys and values
  int queries, keys, key_size, value_size;
  float scale, softcap, fill;
  int fill_where, bias_first, period;
  int offset, offsets_by_count, causal, window;
  int has_sinks, zeroes_masked_rows, zeroes_undefined_rows;
  int parts;        // Among which the keys are shared out
  int score_stride; // From one query's to the next
} Attending;

// ---- copy_heads.cl

enum { COPY_BIAS = SECOND, COPY_LIVE_ROWS };

typedef struct {
  Strides from, to;
  int heads, rows, columns; // Of the target
  int group;                // So many of its heads come from one
  int live_rows;            // The others become zeros
} HeadsCopy;

// ---- mask_terms.cl

typedef struct {
  int element_size;
  int keys;
  int has_ends, has_starts; // Of each row's visible keys, in place of a flag for each
  float hidden;
} MaskTerms;

// ---- Rotary embedding

enum { ROTATE_COSINES = EXTRA, ROTATE_SINES, ROTATE_POSITIONS, ROTATE_CHECK };

typedef struct {
  int pairs, interleaved;
  int table_rows;
  int position_size, position_count; // The bytes of a given position, and how many there are
} Rotation;

typedef struct {
  Rotation rotation;
  int entry_stride, row_stride, rows, columns;
  int is_consecutive; // Only the first position is given
} Rotary;

typedef struct {
  Layout source, cosines, sines;
  int columns;
} RotaryHalves;

// ---- place_tokens.cl and append_tokens.cl
//
// The first gives the second its places: for each entry the number of keys after the run; then for
// each the number of old ones that are kept, or -1 if the run has failed; then each token's
// position.

enum { PLACE_LASTS, PLACE_TOTAL, PLACE_CHECK, PLACE_OUTPUT };
enum { LAST_SHIFT = 1 << 30 }; // See Check.shift

typedef struct {
  Rotation rotation;
  int batch, tokens, added; // The last is `tokens` or 0
  int room;                 // The most keys that an entry can have
  int last_size, total_size;
  int earlier_checks;
} Placing;

enum { APPEND_PLACES = ROTATE_POSITIONS, APPEND_KEY_CACHE, APPEND_VALUE_CACHE };

typedef struct {
  Rotation rotation;
  int batch, tokens, size, capacity;
  int heads, key_heads;     // Either is 0 if there is nothing to do for them
  int query_row, other_row; // Strides
} Appending;

#endif
