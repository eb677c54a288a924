#include "axes/sizes/rewrite.h"

#include <inttypes.h>
#include <string.h>

#include "axes/shapes.h"
#include "graph/copy.h"
#include "tensor/convert.h"

static void note_edit(Rewriter *rewriter, const Site *site, const char *why, const char *remedy) {
  add_finding(rewriter->trace, (Finding){FINDING_EDIT, site->node, why, remedy});
}

static Dim *resolved(SizeTrace *trace, const Dim *sizes, int count) {
  Dim *list = NEW_ARRAY(trace->arena, Dim, count);
  for (int i = 0; i < count; i++)
    list[i] = resolve(trace, sizes[i]);
  return list;
}

// An end that is as good as infinite is printed as such.
static const char *format_list(Arena *arena, const Dim *sizes, int count) {
  Text text = {arena};
  for (int i = 0; i < count; i++) {
    const bool is_far = !sizes[i].is_symbolic && sizes[i].value >= INT32_MAX;
    text_add(&text, "%s%s", i ? "," : "", is_far ? "end" : dim_format(arena, sizes[i]));
  }
  return arena_format(arena, "[%s]", text_string(&text));
}

// ---- Lists of sizes

// A -1 stands for whatever is left, and a 0 for the input's own size.
static bool gives_size(Rewriter *rewriter, const Site *site, int i, Dim written, Dim wanted) {
  if (dim_equal(written, wanted)) return true;
  if (site->kind != SITE_TARGET) return false;
  const Fact *input = live_fact(rewriter->trace, site->node->inputs[0]);
  return dim_is(written, -1) ||
         (dim_is(written, 0) && i < input->rank && dim_equal(input->dims[i], wanted));
}

static void edit_sizes(Rewriter *rewriter, const Site *site) {
  SizeTrace *trace = rewriter->trace;
  const Dim *written = resolved(trace, site->written, site->count);
  Dim *wanted = resolved(trace, site->wanted, site->count);
  int wrong = -1, open = -1, open_count = 0;
  for (int i = site->count - 1; i >= 0; i--) {
    if (!gives_size(rewriter, site, i, written[i], wanted[i])) wrong = i;
    if (wanted[i].is_symbolic) open_count++;
    if (wanted[i].is_symbolic && (open < 0 || find_unknown(wanted[i]))) open = i;
  }
  if (wrong < 0) return;
  const char *operand = site->kind == SITE_TARGET       ? "target"
                        : !node_is(site->node, "Slice") ? "sizes"
                        : site->slot == 1               ? "starts"
                                                        : "ends";
  const bool is_bound = node_is(site->node, "Slice") && !wanted[wrong].is_symbolic;
  const char *why =
      arena_format(trace->arena, "%s %s: %s in slot %d", operand,
                   format_list(trace->arena, written, site->count),
                   is_bound ? "the axis's size" : dim_format(trace->arena, wanted[wrong]), wrong);
  if (site->kind == SITE_TARGET && (open_count == 1 || (open_count && find_unknown(wanted[open]))))
    wanted[open] = dim_of(-1);
  const ElementType type = baked_fact(trace, site->node->inputs[site->slot])->type;
  for (int i = 0; type == TYPE_I32 && i < site->count; i++)
    if (!wanted[i].is_symbolic) wanted[i].value = clamp_i64(wanted[i].value, -INT32_MAX, INT32_MAX);
  Value *sizes = new_sizes(rewriter, wanted, site->count);
  node_set_input(rewriter->node, site->slot, new_cast(rewriter, sizes, TYPE_I64, type));
  note_edit(rewriter, site, why,
            arena_format(trace->arena, "use %s", format_list(trace->arena, wanted, site->count)));
}

// ---- Constants

static bool goes_into_softmax(const Node *node, int depth) {
  if (node_is(node, "Softmax") || node_is(node, "Attention")) return true;
  const Operator *op = node ? operator_find(node->domain, node->op_type, node->opset) : NULL;
  if (!op || depth == 0 || !(op->flags & (OP_ELEMENTWISE | OP_VIEW)) || !node_output(node, 0))
    return false;
  int budget = 4;
  FOR_EACH_USE(use, node->outputs[0])
    if (budget-- > 0 && goes_into_softmax(use->node, depth - 1)) return true;
  return false;
}

// Nothing tied it to a live size. If it has such a size's number and a formula, it may follow it.
static void doubt_coincidence(Rewriter *rewriter, const Site *site, const Form *form) {
  SizeTrace *trace = rewriter->trace;
  for (int axis = 0; axis < site->count; axis++) {
    const Dim *twin = live_size_baked_at(trace, form->sizes[axis].value);
    if (!twin || !variable_fell_back(trace, site->wanted[axis])) continue;
    const Tensor *tensor = constant_contents(trace, site->node->inputs[site->slot]);
    if (!tensor || !tensor->count || !type_in(tensor->type, TYPES_NUMBER | TYPE_BIT(TYPE_BOOL)))
      return;
    Form other = *form;
    other.sizes[axis] = resolve(trace, *twin);
    const Remade made = remake_by_formula(rewriter, tensor, &other);
    rewriter->fault = NULL;
    if (made.value || made.kind)
      add_doubt(trace, site->node, 0, "the constant %s is %s, and its size may be %s",
                dims_format(trace->arena, tensor->dims, tensor->rank), made.kind,
                dim_format(trace->arena, other.sizes[axis]));
  }
}

static void edit_constant(Rewriter *rewriter, const Site *site) {
  SizeTrace *trace = rewriter->trace;
  Form form = {0};
  for (int axis = 0; axis < site->count; axis++) {
    form.sizes[axis] = resolve(trace, site->wanted[axis]);
    form.layouts[axis] = layout_near(trace, site->node, form.sizes[axis]);
  }
  if (!open_axes(&form, site->count, (int[MAX_RANK]){0})) {
    doubt_coincidence(rewriter, site, &form);
    return;
  }
  rewriter->is_score_bias = goes_into_softmax(site->node, 4);
  const Remade made = remake_constant(rewriter, site->node->inputs[site->slot], &form);
  const char *baked = format_list(trace->arena, site->written, site->count);
  const char *live = format_list(trace->arena, form.sizes, site->count);
  if (!made.value) {
    const char *why = made.kind && !made.assumption
                          ? arena_format(trace->arena, "the constant %s is %s", baked, made.kind)
                          : arena_format(trace->arena,
                                         "the constant %s would have to be %s, and follows no "
                                         "known formula",
                                         baked, live);
    add_finding(trace, (Finding){FINDING_DOUBT, site->node, why, .assumption = made.assumption});
    return;
  }
  node_set_input(rewriter->node, site->slot, made.value);
  note_edit(rewriter, site, arena_format(trace->arena, "the constant %s is %s", baked, made.kind),
            made.remedy ? made.remedy : arena_format(trace->arena, "make it as %s", live));
}

static void edit_number(Rewriter *rewriter, const Site *site) {
  SizeTrace *trace = rewriter->trace;
  const Tensor *old = constant_contents(trace, site->node->inputs[site->slot]);
  Value *number = new_size(rewriter, site->wanted[0]);
  if (old->rank)
    number = new_binary(rewriter, "Reshape", number, new_integers(rewriter, old->dims, old->rank));
  number = new_cast(rewriter, number, TYPE_I64, old->type);
  if (site->is_reciprocal) number = new_node(rewriter, (NodeSpec){"Reciprocal", INPUTS(number)});
  node_set_input(rewriter->node, site->slot, number);
  note_edit(rewriter, site,
            arena_format(trace->arena, "the number %g is taken for %s%s", tensor_real_at(old, 0),
                         site->is_reciprocal ? "one over " : "",
                         dim_format(trace->arena, site->wanted[0])),
            "use the live size");
}

static void edit_pool(Rewriter *rewriter, const Site *site) {
  Node *node = rewriter->node;
  const char *global = node_is(node, "MaxPool") ? "GlobalMaxPool" : "GlobalAveragePool";
  while (node->attribute_count)
    node_remove_attribute(node, node->attributes[0].name);
  node_set_operator(node, DOMAIN_ONNX, global);
  note_edit(rewriter, site, "its window is the whole map",
            arena_format(rewriter->trace->arena, "use %s", global));
}

static void edit_guard(Rewriter *rewriter, const Site *site) {
  Value *sizes = new_sizes(rewriter, site->wanted, site->count);
  node_set_input(rewriter->node, 0,
                 new_binary(rewriter, "Reshape", rewriter->node->inputs[0], sizes));
  note_edit(rewriter, site, "its uneven padding may have been worked out from the size",
            "refuse the sizes at which it would differ");
}

static void edit_site(Rewriter *rewriter, const Site *site) {
  static void (*const editors[])(Rewriter *, const Site *) = {
      [SITE_TARGET] = edit_sizes,  [SITE_SIZES] = edit_sizes, [SITE_CONSTANT] = edit_constant,
      [SITE_NUMBER] = edit_number, [SITE_POOL] = edit_pool,   [SITE_GUARD] = edit_guard};
  rewriter->node = rewriter->nodes[site->node->id];
  editors[site->kind](rewriter, site);
  if (rewriter->fault) add_stop(rewriter->trace, site->node, "%s", rewriter->fault);
}

// ---- Declarations

// An output keeps the symbols that it has.
static const Declared *opened_declaration(Rewriter *rewriter, const Declared *stated,
                                          const Value *traced) {
  const Fact *fact = live_fact(rewriter->trace, traced);
  if (!stated || stated->kind != KIND_TENSOR || stated->rank != fact->rank) return stated;
  Declared *right = declared_copy(rewriter->arena, stated);
  for (int axis = 0; axis < fact->rank; axis++) {
    DeclaredAxis *own = (DeclaredAxis *)&right->axes[axis];
    const Dim size = fact->dims[axis];
    const SizeSymbol *symbol = opening_symbol(rewriter->trace->opening, dim_as_symbol(size));
    const bool is_asked = symbol && symbol->is_asked;
    if (traced->is_input ? !is_asked : own->size < 0 || !is_live(rewriter->trace, size)) continue;
    own->size = -1;
    own->symbol = find_unknown(size) ? NULL
                  : symbol           ? arena_string(rewriter->arena, symbol->name)
                                     : dim_format(rewriter->arena, size);
    right->source = (Bytes){0};
  }
  return declared_equal(right, stated) ? stated : right;
}

// A claim about an inner value is dropped where it varies: runtimes share buffers by symbols.
static void redeclare(Rewriter *rewriter, MisdeclarationList *list) {
  Arena *arena = rewriter->trace->arena;
  const Graph *working = rewriter->trace->opening->subject->working->graph;
  Graph *graph = rewriter->model->graph;
  for (int i = 0; i < working->inputs.count; i++) {
    Value *input = rewriter->values[working->inputs.items[i]->id];
    const Declared *right = opened_declaration(rewriter, input->declared, working->inputs.items[i]);
    if (right == input->declared) continue;
    PUSH(arena, *list, (Misdeclaration){"input", input->name, input->declared, right});
    value_declare(input, right);
  }
  for (int i = 0; i < graph->outputs.count; i++) {
    const GraphOutput *output = &graph->outputs.items[i];
    const Declared *right =
        opened_declaration(rewriter, output->declared, working->outputs.items[i].value);
    if (right == output->declared) continue;
    PUSH(arena, *list, (Misdeclaration){"output", output->name, output->declared, right});
    graph_declare_output(graph, i, right);
  }
  FOR_EACH_NODE(node, working)
    for (int i = 0; i < node->output_count; i++)
      if (node->outputs[i] && node->outputs[i]->declared &&
          !fact_is_concrete(live_fact(rewriter->trace, node->outputs[i])))
        value_declare(rewriter->values[node->outputs[i]->id], NULL);
}

static void index_graph(Rewriter *rewriter, const Graph *graph) {
  for (int i = 0; i < graph->inputs.count; i++)
    rewriter->values[graph->inputs.items[i]->id] = graph->inputs.items[i];
  for (int i = 0; i < graph->initializers.count; i++)
    rewriter->values[graph->initializers.items[i]->id] = graph->initializers.items[i];
  FOR_EACH_NODE(node, graph) {
    rewriter->nodes[node->id] = node;
    for (int i = 0; i < node->output_count; i++)
      if (node->outputs[i]) rewriter->values[node->outputs[i]->id] = node->outputs[i];
  }
}

Status rewrite_sizes(Arena *arena, SizeTrace *trace, Model **rewritten,
                     MisdeclarationList *declarations) {
  Model *model = *rewritten = model_copy(arena, trace->opening->original);
  TRY(model_inline_functions(model, operator_is_builtin));
  TRY(graph_sort(model->graph));
  Rewriter rewriter = {.arena = arena,
                       .trace = trace,
                       .model = model,
                       .nodes = NEW_ARRAY(trace->arena, Node *, model->node_limit),
                       .values = NEW_ARRAY(trace->arena, Value *, model->value_limit),
                       .computed = {trace->arena},
                       .remade = {trace->arena}};
  index_graph(&rewriter, model->graph);
  redeclare(&rewriter, declarations);
  for (int i = 0; i < trace->sites.count && !trace->has_ended; i++) {
    const Site *site = &trace->sites.items[i];
    // Numbers come last, and may be in front of the nodes that compute the others' sizes.
    if (site->kind == SITE_NUMBER && i && site[-1].kind != SITE_NUMBER)
      rewriter.computed = (Map){trace->arena};
    edit_site(&rewriter, site);
  }
  graph_remove_dead(model->graph);
  return interrupt_poll(&trace->opening->options.interrupt);
}
