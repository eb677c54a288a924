// Turns a query's scores into weights, in place. Those that only pad its row become zeros.

KERNEL {
  const Operands operands = OPERANDS;
  const Attending *job = OWN_ARGUMENTS(const Attending, arguments);
  SHARED float partials[PARTIALS];
  GLOBAL float *scores = OPERAND(float, ATTEND_FLOATS) + GROUP * job->score_stride;
  const Terms terms = find_terms(job, GROUP / job->queries / job->heads,
                                 GROUP / job->queries % job->heads, GROUP % job->queries);
  float largest = -INFINITY, sum = 0;
  for (int key = THREAD; key < job->keys; key += ROW_THREADS) {
    scores[key] = adjust_score(job, operands, terms, key, job->scale * scores[key]);
    largest = fmax(largest, scores[key]);
  }
  const float shift = shift_for(combine_group(LARGEST, partials, largest));
  for (int key = THREAD; key < job->keys; key += ROW_THREADS)
    sum += exp(scores[key] - shift);
  sum = combine_group(SUM, partials, sum);
  for (int key = THREAD; key < job->score_stride; key += ROW_THREADS)
    scores[key] = key < job->keys ? normalize_by(job, sum, exp(scores[key] - shift)) : 0;
}
