// What happens to an attention's scores before their softmax, and to its rows after it.

FUNCTION int row_start(const Strides *strides, int entry, int head, int row) {
  return entry * strides->entry + head * strides->head + row * strides->row;
}

// Where one query's terms begin.
typedef struct {
  int mask, bias, condition;
} Terms;

FUNCTION Terms find_terms(const Attending *job, int entry, int head, int query) {
  const int period = entry / job->period, own = entry % job->period;
  const Terms terms = {period * job->mask.period + row_start(&job->mask, own, head, query),
                       period * job->bias.period + row_start(&job->bias, own, head, query),
                       period * job->condition.period +
                           row_start(&job->condition, own, head, query)};
  return terms;
}

FUNCTION float adjust_score(const Attending *job, Operands operands, Terms terms, int key,
                            float score) {
  if (job->softcap > 0) score = tanh(score / job->softcap) * job->softcap;
  GLOBAL const char *flags = operands.at[ATTEND_CONDITION];
  const bool fills =
      flags && (flags[terms.condition + key * job->condition.column] != 0) == job->fill_where;
  if (fills) score = job->fill;
  if (operands.at[ATTEND_BIAS] && !(fills && job->bias_first))
    score += READ(ATTEND_BIAS, terms.bias + key * job->bias.column);
  if (operands.at[ATTEND_MASK]) score += READ(ATTEND_MASK, terms.mask + key * job->mask.column);
  return score;
}

// What is taken from the scores before they are raised, given the largest that is a number.
FUNCTION float shift_for(float largest) { return largest == -INFINITY ? 0 : largest; }

FUNCTION float normalize_by(const Attending *job, float sum, float x) {
  return (sum == 0 && job->zeroes_masked_rows) || (sum != sum && job->zeroes_undefined_rows)
             ? 0
             : x / sum;
}
