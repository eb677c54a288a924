// docs/operators.md lists what the registry holds. With the argument "write", this rewrites it.
#include <string.h>

#include "base/text.h"
#include "session_support.h"

#define PAGE "docs/operators.md"
#define MARKER                                                                                     \
  "<!-- The rest of this page is written by `build/tests/test_operator_table write`. -->\n"

static void add_types(Text *text, TypeSet types) {
  static const struct {
    TypeSet types;
    const char *name;
  } groups[] = {{TYPES_ANY, "any"},       {TYPES_UNPACKED, "any of 8 bits or more"},
                {TYPES_FLOAT, "floats"},  {TYPES_INTEGER, "integers"},
                {TYPES_SIGNED, "signed"}, {TYPES_UNSIGNED, "unsigned"},
                {TYPES_FLOAT8, "float8"}, {TYPES_FLOAT6, "float6"}};
  const TypeSet real = TYPE_BIT(TYPE_COUNT) - 1;
  TypeSet left = (types ? types : TYPES_ANY) & real;
  const char *separator = "";
  for (int i = 0; i < COUNT_OF(groups); i++) {
    if (groups[i].types & real & ~left) continue;
    text_add(text, "%s%s", separator, groups[i].name);
    left &= ~groups[i].types;
    separator = ", ";
  }
  for (ElementType type = TYPE_F32; type < TYPE_COUNT; type++) {
    if (!type_in(type, left)) continue;
    text_add(text, "%s%s", separator, type_name(type));
    separator = ", ";
  }
}

static void add_domain(Text *text, const char *domain) {
  text_add(text, "\n## %s\n\n| Operator | Opsets | First input | Batch rule |\n|---|---|---|---|\n",
           *domain ? domain : "ai.onnx");
  const Operator *op;
  for (int i = 0; (op = operator_at(i)); i++) {
    if (strcmp(op->domain ? op->domain : "", domain) != 0) continue;
    text_add(text, "| %s | %d", op->name, op->since ? op->since : 1);
    if (op->until)
      text_add(text, " to %d | ", op->until);
    else
      text_add(text, " on | ");
    add_types(text, op->max_inputs || op->min_inputs ? op->types : TYPE_BIT(TYPE_DIM));
    text_add(text, " | %s |\n", op->lanes ? "lanes" : "");
  }
}

static Status current_and_wanted(Arena *arena, const char **current, const char **wanted) {
  static const char *const domains[] = {DOMAIN_ONNX, DOMAIN_ML, "ai.onnx.preview",
                                        "ai.onnx.preview.training", DOMAIN_MICROSOFT};
  Bytes page;
  TRY(file_read(arena, PAGE, &page));
  *current = arena_copy(arena, page.data, page.size);
  const char *marker = strstr(*current, MARKER);
  if (!marker) return fail(FAILED, PAGE " has lost its marker");
  Text text = {arena};
  text_add(&text, "%.*s" MARKER, (int)(marker - *current), *current);
  for (int i = 0; i < COUNT_OF(domains); i++)
    add_domain(&text, domains[i]);
  *wanted = text_string(&text);
  return OK;
}

static void write_page(void **state) {
  const char *current = "", *wanted = "";
  assert_ok(current_and_wanted(*state, &current, &wanted));
  assert_ok(file_write(*state, PAGE, wanted, strlen(wanted)));
}

static void the_page_is_current(void **state) {
  const char *current = "", *wanted = "";
  assert_ok(current_and_wanted(*state, &current, &wanted));
  assert_true(!strcmp(current, wanted));
}

static void each_operator_is_found_once(void **state) {
  const Operator *op;
  for (int i = 0; (op = operator_at(i)); i++) {
    const char *domain = op->domain ? op->domain : DOMAIN_ONNX;
    assert_ptr_equal(operator_find(domain, op->name, op->since), op);
    const int newest = newest_opset(domain);
    assert_ptr_equal(operator_find(domain, op->name,
                                   op->until ? op->until
                                   : newest  ? newest
                                             : 1000),
                     op);
    assert_true(newest || !strcmp(domain, DOMAIN_INTERNAL));
    assert_true(op->infer && (op->run != NULL) != ((op->flags & OP_VIEW) != 0));
  }
}

int main(int argc, char **argv) {
  const struct CMUnitTest writing[] = {arena_test(write_page)};
  const struct CMUnitTest tests[] = {arena_test(the_page_is_current),
                                     cmocka_unit_test(each_operator_is_found_once)};
  if (argc > 1 && !strcmp(argv[1], "write")) return cmocka_run_group_tests(writing, NULL, NULL);
  return cmocka_run_group_tests(tests, NULL, NULL);
}
