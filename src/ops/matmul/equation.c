#include "ops/matmul/equation.h"

#include "base/text.h"

#include <string.h>

// In alphabetical order with capitals first, which is that of an implicit output. -1 for others.
static int label_of_letter(char letter) {
  if (letter >= 'A' && letter <= 'Z') return letter - 'A';
  return letter >= 'a' && letter <= 'z' ? letter - 'a' + 26 : -1;
}

static Status add_label(Subscripts *term, int label) {
  if (term->count == MAX_RANK)
    return fail(UNSUPPORTED, "an operand may have at most %d axes", MAX_RANK);
  term->labels[term->count++] = (int8_t)label;
  return OK;
}

// Stops at the first character that is not part of a term.
static Status read_term(const char **cursor, Subscripts *term) {
  term->ellipsis = -1;
  for (;; ++*cursor) {
    if (label_of_letter(**cursor) >= 0) {
      TRY(add_label(term, label_of_letter(**cursor)));
    } else if (term->ellipsis < 0 && strncmp(*cursor, "...", 3) == 0) {
      term->ellipsis = term->count;
      *cursor += 2;
    } else if (**cursor != ' ') {
      return OK;
    }
  }
}

static Status read_equation(const char *cursor, Equation *equation) {
  int uses[LETTERS] = {0};
  for (int i = 0; i < equation->input_count; i++) {
    if (i > 0 && *cursor++ != ',')
      return fail(INVALID_MODEL, "expected %d terms of letters, one for each input",
                  equation->input_count);
    TRY(read_term(&cursor, &equation->terms[i]));
    for (int k = 0; k < equation->terms[i].count; k++)
      uses[equation->terms[i].labels[k]]++;
  }
  Subscripts *output = &equation->terms[equation->input_count];
  if (!*cursor) {
    for (int label = 0; label < LETTERS; label++)
      if (uses[label] == 1) TRY(add_label(output, label));
    return OK;
  }
  if (strncmp(cursor, "->", 2) != 0)
    return fail(INVALID_MODEL, "expected \"->\" or the end after %d terms", equation->input_count);
  cursor += 2;
  TRY(read_term(&cursor, output));
  if (*cursor) return fail(INVALID_MODEL, "expected only letters and one ellipsis in the output");
  for (int k = 0; k < output->count; k++) {
    if (!uses[output->labels[k]])
      return fail(INVALID_MODEL, "each letter of the output must be there once, and in an input");
    uses[output->labels[k]] = 0;
  }
  return OK;
}

Status parse_equation(ParseContext *ctx, void *state) {
  parse_require(ctx, "equation");
  const char *text = parse_string(ctx, "equation", ""), *shown = printable(ctx->arena, text);
  Equation *equation = state;
  equation->input_count = ctx->node->input_count;
  equation->terms = NEW_ARRAY(ctx->arena, Subscripts, equation->input_count + 1);
  return status_prefix(read_equation(text, equation),
                       "cannot read the equation \"%.200s\": ", shown);
}

int ellipsis_rank(const Subscripts *term, int rank) {
  return term->ellipsis < 0 && rank != term->count ? -1 : rank - term->count;
}

int label_of_axis(const Subscripts *term, int rank, int axis) {
  int end = term->ellipsis + rank - term->count;
  if (axis < term->ellipsis) return term->labels[axis];
  return axis < end ? LETTERS + end - 1 - axis : term->labels[axis - (rank - term->count)];
}
