// Finds operators among the families' tables.
#include <stdlib.h>
#include <string.h>

#include "ops/core/operator.h"
#include "platform/thread.h"

#define FAMILY(table) extern const Operator table[];
#include "families.inc"
#undef FAMILY

static const Operator *const families[] = {
#define FAMILY(table) table,
#include "families.inc" // NOLINT(readability-duplicate-include)
#undef FAMILY
    NULL};

enum { MOST_OPERATORS = 512 };
static const Operator *sorted[MOST_OPERATORS];
static int operator_count;
static Once sorting = ONCE_READY;

static int compare_names(const Operator *op, const char *domain, const char *name) {
  const int order = strcmp(op->name, name);
  return order ? order : strcmp(op->domain ? op->domain : DOMAIN_ONNX, domain);
}

static int compare_operators(const void *left, const void *right) {
  const Operator *a = *(const Operator *const *)left, *b = *(const Operator *const *)right;
  const int order = compare_names(a, b->domain ? b->domain : DOMAIN_ONNX, b->name);
  return order ? order : a->since - b->since;
}

static void sort_operators(void) {
  for (const Operator *const *family = families; *family; family++)
    for (const Operator *op = *family; op->name && operator_count < MOST_OPERATORS; op++)
      sorted[operator_count++] = op;
  qsort(sorted, operator_count, sizeof *sorted, compare_operators);
}

const Operator *operator_at(int index) {
  once_run(&sorting, sort_operators);
  return index >= 0 && index < operator_count ? sorted[index] : NULL;
}

int newest_opset(const char *domain) {
  static const Opset newest[] = {{DOMAIN_ONNX, 29},
                                 {DOMAIN_ML, 5},
                                 {DOMAIN_MICROSOFT, 1},
                                 {"ai.onnx.preview", 1},
                                 {"ai.onnx.preview.training", 1}};
  for (int i = 0; i < COUNT_OF(newest); i++)
    if (!strcmp(domain, newest[i].domain)) return newest[i].version;
  return 0;
}

Status require_known_opset(const char *domain, int opset) {
  const int newest = newest_opset(domain);
  if (!*domain && !opset)
    return fail(INVALID_MODEL,
                "no opset of \"ai.onnx\" is imported, so its operators have no meaning");
  if (!newest || opset <= newest) return OK;
  return fail(UNSUPPORTED,
              "opset %d of \"%s\" is newer than %d, the last that this version of Gimbal knows: "
              "export the model at an older opset, or update Gimbal",
              opset, *domain ? domain : "ai.onnx", newest);
}

const Operator *operator_find(const char *domain, const char *name, int opset) {
  const int newest = newest_opset(domain);
  if (newest && opset > newest) return NULL;
  once_run(&sorting, sort_operators);
  int low = 0;
  for (int high = operator_count; low < high;) {
    const int middle = (low + high) / 2;
    if (compare_names(sorted[middle], domain, name) < 0)
      low = middle + 1;
    else
      high = middle;
  }
  for (; low < operator_count && !compare_names(sorted[low], domain, name); low++)
    if (opset >= sorted[low]->since && (!sorted[low]->until || opset <= sorted[low]->until))
      return sorted[low];
  return NULL;
}

bool operator_is_builtin(const Node *node) {
  return operator_find(node->domain, node->op_type, node->opset) != NULL;
}

Arithmetic node_arithmetic(const Node *node) {
  const Operator *op = operator_find(node->domain, node->op_type, node->opset);
  return op && !node->delegate ? op->arithmetic : DOES_OTHER;
}

int64_t node_axis(const Node *node) {
  return node_integer(node, "axis",
                      operator_find(node->domain, node->op_type, node->opset)->default_axis);
}
