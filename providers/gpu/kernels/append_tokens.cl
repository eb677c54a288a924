// Rotates a GroupQueryAttention's queries (SOURCE) into TARGET, and appends its rotated keys
// (SECOND) and its values (THIRD) to their caches. A token has a thread for each element of those.

KERNEL {
  const Operands operands = OPERANDS;
  const Appending *job = OWN_ARGUMENTS(const Appending, arguments);
  if (POSITION >= arguments.count) return;
  const int all_heads = job->heads + 2 * job->key_heads, column = POSITION % job->size;
  const int head = POSITION / job->size % all_heads, token = POSITION / job->size / all_heads;
  const int entry = token / job->tokens;
  GLOBAL const int *places = OPERAND(int, APPEND_PLACES);
  const int kept = places[job->batch + entry];
  if (kept < 0) return;
  const int position = job->rotation.pairs ? places[2 * job->batch + token] : 0;
  if (head < job->heads) {
    WRITE(TARGET, (token * job->heads + head) * job->size + column,
          read_rotated(&job->rotation, operands, STORAGE_OF(SOURCE), operands.at[SOURCE],
                       token * job->query_row + head * job->size, column, position));
    return;
  }
  const int key_head = (head - job->heads) % job->key_heads;
  const int from = token * job->other_row + key_head * job->size;
  const int row = (entry * job->key_heads + key_head) * job->capacity + kept + token % job->tokens;
  if (head < job->heads + job->key_heads)
    WRITE(APPEND_KEY_CACHE, row * job->size + column,
          read_rotated(&job->rotation, operands, STORAGE_OF(SECOND), operands.at[SECOND], from,
                       column, position));
  else
    WRITE(APPEND_VALUE_CACHE, row * job->size + column, READ(THIRD, from + column));
}
