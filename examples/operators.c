// A library of two custom operators, in the domain "example":
//
//   Scale   multiplies a tensor of floats by its attribute `by`
//   Words   splits a tensor of strings at spaces, into one list
//
//   cc -shared -fPIC operators.c -o libexample_operators.so
//   gimbal run model.onnx x.npy --operators libexample_operators.so
#include <gimbal_operator.h>

#include <stdio.h>
#include <string.h>

static bool refuse(gimbal_failure *failure, const char *message) {
  snprintf(failure->message, sizeof failure->message, "%s", message);
  return false;
}

// Before a run, the input's type may not be known.
static bool check_operands(const gimbal_custom_node *node, gimbal_type type,
                           gimbal_failure *failure) {
  if (node->input_count != 1 || !node->inputs[0].name || node->output_count != 1)
    return refuse(failure, "there must be one input and one output");
  if (node->inputs[0].type && node->inputs[0].type != type)
    return refuse(failure, "the input has the wrong type");
  return true;
}

// ---- Scale

// An output that is described in full gets planned memory, and keeps later nodes fusible.
static bool describe_scale(void *user, const gimbal_custom_node *node, gimbal_array *outputs,
                           gimbal_failure *failure) {
  if (!check_operands(node, GIMBAL_FLOAT, failure)) return false;
  outputs[0] = node->inputs[0];
  outputs[0].type = GIMBAL_FLOAT;
  return true;
}

// The node outlives the state, so the state can simply point into it.
static bool create_scale(void *user, const gimbal_custom_node *node, void **state,
                         gimbal_failure *failure) {
  for (size_t i = 0; i < node->attribute_count; i++) {
    const gimbal_array *attribute = &node->attributes[i];
    if (strcmp(attribute->name, "by") != 0 || attribute->type != GIMBAL_FLOAT || attribute->rank)
      continue;
    *state = attribute->data;
    return true;
  }
  return refuse(failure, "the float attribute \"by\" is missing");
}

typedef struct {
  const float *x;
  float *y, by;
} Scaling;

static void scale_range(void *context, size_t begin, size_t end) {
  const Scaling *job = context;
  for (size_t i = begin; i < end; i++)
    job->y[i] = job->by * job->x[i];
}

static bool compute_scale(void *state, gimbal_call *call, gimbal_failure *failure) {
  if (!check_operands(&call->node, GIMBAL_FLOAT, failure)) return false;
  const gimbal_array *x = &call->node.inputs[0];
  float *y = call->output(call, 0, GIMBAL_FLOAT, x->shape, x->rank, failure);
  if (!y) return false;
  call->parallel_for(call, x->count, scale_range, &(Scaling){x->data, y, *(const float *)state});
  return true;
}

// ---- Words

// Counts them, and lists them unless `words` is NULL.
static int64_t split(const gimbal_array *input, gimbal_string *words) {
  int64_t count = 0;
  for (size_t i = 0; i < input->count; i++) {
    const gimbal_string text = ((const gimbal_string *)input->data)[i];
    for (size_t start = 0, end = 0; start < text.size; start = ++end) {
      while (end < text.size && text.bytes[end] != ' ')
        end++;
      if (end > start && words) words[count] = (gimbal_string){text.bytes + start, end - start};
      count += end > start;
    }
  }
  return count;
}

// The size of the result depends on the data, and nothing need be said of it in advance.
static bool compute_words(void *state, gimbal_call *call, gimbal_failure *failure) {
  if (!check_operands(&call->node, GIMBAL_STRING, failure)) return false;
  const int64_t count = split(&call->node.inputs[0], NULL);
  gimbal_string *words = call->output(call, 0, GIMBAL_STRING, &count, 1, failure);
  if (words) split(&call->node.inputs[0], words);
  return words != NULL;
}

const gimbal_operator *gimbal_operator_entry(size_t index) {
  static const gimbal_operator operators[] = {
      {GIMBAL_OPERATOR_VERSION, "example", "Scale", .describe = describe_scale,
       .create = create_scale, .compute = compute_scale},
      {GIMBAL_OPERATOR_VERSION, "example", "Words", .compute = compute_words},
  };
  return index < sizeof operators / sizeof *operators ? &operators[index] : NULL;
}
