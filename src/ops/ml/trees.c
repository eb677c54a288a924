// TreeEnsemble, and the regressor and classifier that it replaces: from attributes to a forest.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ops/ml/common.h"
#include "ops/ml/forest.h"
#include "tensor/convert.h"

typedef struct {
  const Forest *forest;
  int64_t targets;
  double *base_values; // One for each target, or NULL
  PostTransform transform;
  bool keeps_type;
  const Tensor *labels; // NULL unless it classifies
  // With two labels and one target, the first class's score is this minus the second's.
  double binary_total;
} Ensemble;

// ---- Reading lists. After an error each gives zeros, so the first error is checked for once.

typedef struct {
  ParseContext *ctx;
  Arena *scratch;
} Reader;

static bool check(Reader *reader, Status status) {
  if (reader->ctx->error)
    status_free(status);
  else
    reader->ctx->error = status;
  return !status;
}

static int32_t length_of(Reader *reader, const char *name) {
  const int64_t count = parse_integers(reader->ctx, name).count;
  if (count <= MAX_TREE_ENTRIES) return (int32_t)count;
  check(reader, fail(UNSUPPORTED, "attribute \"%s\" has %" PRId64 " entries, but the limit is %d",
                     name, count, MAX_TREE_ENTRIES));
  return 0;
}

static const int64_t *read_integers(Reader *reader, const char *name, int32_t count) {
  const Integers list = parse_integers(reader->ctx, name);
  if (check(reader, require_entries(name, list.count, count))) return list.items;
  return NEW_ARRAY(reader->scratch, int64_t, count);
}

static const int64_t *read_missing_flags(Reader *reader, int32_t count) {
  const char *name = "nodes_missing_value_tracks_true";
  if (parse_integers(reader->ctx, name).count) return read_integers(reader, name, count);
  return NEW_ARRAY(reader->scratch, int64_t, count);
}

// A tensor of numbers as doubles that may be changed; empty for NULL.
static Tensor *as_doubles(Reader *reader, const char *name, const Tensor *tensor) {
  if (tensor && !type_in(tensor->type, TYPES_NUMBER)) {
    check(reader, fail(INVALID_MODEL, "attribute \"%s\" must hold numbers", name));
    tensor = NULL;
  }
  Tensor *doubles =
      tensor_new(reader->scratch, TYPE_F64, 1, (int64_t[]){tensor ? tensor->count : 0});
  if (tensor && !tensor_is_aligned(tensor)) tensor = tensor_clone(reader->scratch, tensor);
  if (doubles->count)
    convert_elements(tensor->type, tensor->data, 0, TYPE_F64, doubles->data, 0, tensor->count);
  return doubles;
}

static Tensor *read_tensor(Reader *reader, const char *name) {
  return as_doubles(reader, name, parse_tensor(reader->ctx, name));
}

// The older operators have NAME as floats, or NAME_as_tensor.
static Tensor *read_either(Reader *reader, const char *name) {
  Tensor *tensor = read_tensor(reader, arena_format(reader->scratch, "%s_as_tensor", name));
  const Tensor *floats = parse_vector(reader->ctx, name, TYPE_F32);
  if (floats && tensor->count)
    check(reader,
          fail(INVALID_MODEL, "attributes \"%s\" and \"%s_as_tensor\" are both given", name, name));
  return tensor->count ? tensor : as_doubles(reader, name, floats);
}

static double *read_reals(Reader *reader, Tensor *(*read)(Reader *, const char *), const char *name,
                          int32_t count) {
  Tensor *values = read(reader, name);
  if (check(reader, require_entries(name, values->count, count))) return values->data;
  return NEW_ARRAY(reader->scratch, double, count);
}

static int32_t index_below(Reader *reader, const char *what, int64_t index, int64_t limit) {
  if (index >= 0 && index < limit) return (int32_t)index;
  if (!reader->ctx->error)
    check(reader, fail(INVALID_MODEL, "%s %" PRId64 " is out of range: there are %" PRId64, what,
                       index, limit));
  return 0;
}

static Status compile(Reader *reader, const Trees *trees, Ensemble *op) {
  // How often training reached each node: a hint for laying them out.
  parse_ignore(reader->ctx, "nodes_hitrates");
  if (!op->keeps_type) parse_ignore(reader->ctx, "nodes_hitrates_as_tensor");
  op->targets = trees->target_count;
  Status status = reader->ctx->error;
  if (!status) status = forest_compile(reader->ctx->arena, reader->scratch, trees, &op->forest);
  arena_free(reader->scratch);
  return status;
}

// ---- TreeEnsemble

// Hands each BRANCH_MEMBER its run of values, which NaN ends.
static void read_members(Reader *reader, Trees *trees) {
  const Tensor *members = read_tensor(reader, "membership_values");
  double *next = members->data, *end = next + min_i64(members->count, MAX_TREE_ENTRIES);
  for (int32_t i = 0; i < trees->branch_count && !reader->ctx->error; i++) {
    Branch *branch = &trees->branches[i];
    if (branch->mode != BRANCH_MEMBER) continue;
    if (next == end)
      check(reader, fail(INVALID_MODEL, "\"membership_values\" has no set for node %d", i));
    for (branch->values = next; next < end && !isnan(*next);)
      next++;
    branch->value_count = (int32_t)(next - branch->values);
    next += next < end;
  }
}

static Link link_to(Reader *reader, const Trees *trees, int64_t index, bool is_leaf) {
  return is_leaf ? ~index_below(reader, "leaf", index, trees->leaf_count)
                 : index_below(reader, "node", index, trees->branch_count);
}

static void read_branches(Reader *reader, Trees *trees) {
  const int32_t count = trees->branch_count = length_of(reader, "nodes_featureids");
  const int64_t *features = read_integers(reader, "nodes_featureids", count);
  const int64_t *if_true = read_integers(reader, "nodes_truenodeids", count);
  const int64_t *if_false = read_integers(reader, "nodes_falsenodeids", count);
  const int64_t *true_leaves = read_integers(reader, "nodes_trueleafs", count);
  const int64_t *false_leaves = read_integers(reader, "nodes_falseleafs", count);
  const int64_t *missing = read_missing_flags(reader, count);
  const double *modes = read_reals(reader, read_tensor, "nodes_modes", count);
  double *splits = read_reals(reader, read_tensor, "nodes_splits", count);
  trees->branches = NEW_BUFFER(reader->scratch, Branch, count);
  for (int32_t i = 0; i < count; i++)
    trees->branches[i] = (Branch){
        &splits[i],
        1,
        index_below(reader, "feature", features[i], INT32_MAX),
        link_to(reader, trees, if_true[i], true_leaves[i]),
        link_to(reader, trees, if_false[i], false_leaves[i]),
        index_below(reader, "mode", (int64_t)fmin(fmax(modes[i], -1), 255), BRANCH_MEMBER + 1),
        missing[i],
    };
  read_members(reader, trees);
}

static Status parse_tree_ensemble(ParseContext *ctx, void *state) {
  Ensemble *op = state;
  Reader reader = {ctx, arena_child(ctx->arena)};
  op->keeps_type = true;
  op->transform = parse_bounded(ctx, "post_transform", POST_NONE, POST_NONE, POST_PROBIT);
  Trees trees = {
      .target_count = parse_bounded(ctx, "n_targets", 1, 1, MAX_TREE_ENTRIES),
      .aggregate = parse_bounded(ctx, "aggregate_function", AGGREGATE_SUM, 0, AGGREGATE_MAX),
      .leaf_count = length_of(&reader, "leaf_targetids"),
      .tree_count = length_of(&reader, "tree_roots"),
  };
  read_branches(&reader, &trees);

  const int64_t *targets = read_integers(&reader, "leaf_targetids", trees.leaf_count);
  const double *weights = read_reals(&reader, read_tensor, "leaf_weights", trees.leaf_count);
  trees.vote_count = trees.leaf_count;
  trees.votes = NEW_BUFFER(reader.scratch, Vote, trees.vote_count);
  for (int32_t i = 0; i < trees.vote_count; i++)
    trees.votes[i] =
        (Vote){weights[i], i, index_below(&reader, "target", targets[i], trees.target_count)};

  const int64_t *roots = read_integers(&reader, "tree_roots", trees.tree_count);
  trees.roots = NEW_BUFFER(reader.scratch, Link, trees.tree_count);
  for (int32_t i = 0; i < trees.tree_count; i++)
    trees.roots[i] = link_to(&reader, &trees, roots[i], false);
  return compile(&reader, &trees, op);
}

// ---- The older operators, where branches and leaves are one list and go by two numbers

typedef struct {
  int64_t tree, id;
  int32_t position;
  Link link;
} NodeName;

typedef struct {
  NodeName *sorted;
  int32_t count, last_found;
} NodeNames;

static int compare_names(const void *first, const void *second) {
  const NodeName *a = first, *b = second;
  if (a->tree != b->tree) return a->tree < b->tree ? -1 : 1;
  return (a->id > b->id) - (a->id < b->id);
}

static Link find_node(Reader *reader, NodeNames *names, int64_t tree, int64_t id) {
  const NodeName wanted = {tree, id}, *found = NULL;
  if (names->count) {
    // Nodes are mostly numbered without gaps, and asked for one tree after another.
    const int64_t distance = saturating_sub(id, names->sorted[names->last_found].id);
    found =
        &names->sorted[clamp_i64(saturating_add(names->last_found, distance), 0, names->count - 1)];
    if (compare_names(found, &wanted))
      found = bsearch(&wanted, names->sorted, names->count, sizeof wanted, compare_names);
  }
  if (found) {
    names->last_found = (int32_t)(found - names->sorted);
    return found->link;
  }
  if (!reader->ctx->error)
    check(reader, fail(INVALID_MODEL, "tree %" PRId64 " has no node %" PRId64, tree, id));
  return 0;
}

enum { LEAF_MODE = BRANCH_NEQ + 1 };

static int mode_named(Reader *reader, String name) {
  static const char *const modes[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE", "BRANCH_GT",
                                      "BRANCH_EQ",  "BRANCH_NEQ", "LEAF"};
  const char *text = name.size ? name.bytes : "";
  for (int mode = *text == 'L' ? LEAF_MODE : 0; mode < COUNT_OF(modes); mode++)
    if (strcmp(text, modes[mode]) == 0) return mode;
  if (!reader->ctx->error)
    check(reader, fail(INVALID_MODEL, "\"%.40s\" is neither LEAF nor a kind of branch", text));
  return LEAF_MODE;
}

// Sorts the names. A tree's root is the node of it that is listed first.
static void find_roots(Reader *reader, NodeNames *names, Trees *trees) {
  NodeName *sorted = names->sorted;
  int32_t ordered = 1;
  while (ordered < names->count && compare_names(&sorted[ordered - 1], &sorted[ordered]) < 0)
    ordered++;
  if (ordered < names->count) qsort(sorted, names->count, sizeof *sorted, compare_names);

  LIST(Link) roots = {0};
  for (int32_t i = 0, root = 0; i < names->count; i++) {
    if (i > 0 && !compare_names(&sorted[i - 1], &sorted[i]) && !reader->ctx->error)
      check(reader, fail(INVALID_MODEL, "tree %" PRId64 " has node %" PRId64 " twice",
                         sorted[i].tree, sorted[i].id));
    if (sorted[i].tree != sorted[root].tree || sorted[i].position < sorted[root].position) root = i;
    if (i + 1 == names->count || sorted[i + 1].tree != sorted[i].tree)
      PUSH(reader->scratch, roots, sorted[root].link);
  }
  trees->roots = roots.items;
  trees->tree_count = roots.count;
}

static NodeNames read_nodes(Reader *reader, Trees *trees) {
  const int32_t count = length_of(reader, "nodes_nodeids");
  const int64_t *ids = read_integers(reader, "nodes_nodeids", count);
  const int64_t *tree_ids = read_integers(reader, "nodes_treeids", count);
  const int64_t *features = read_integers(reader, "nodes_featureids", count);
  const int64_t *if_true = read_integers(reader, "nodes_truenodeids", count);
  const int64_t *if_false = read_integers(reader, "nodes_falsenodeids", count);
  const int64_t *missing = read_missing_flags(reader, count);
  double *values = read_reals(reader, read_either, "nodes_values", count);
  const Strings modes = parse_strings(reader->ctx, "nodes_modes");
  if (!check(reader, require_entries("nodes_modes", modes.count, count))) return (NodeNames){0};

  NodeNames names = {NEW_BUFFER(reader->scratch, NodeName, count), count};
  trees->branches = NEW_BUFFER(reader->scratch, Branch, count);
  for (int32_t i = 0; i < count; i++) {
    const int mode = mode_named(reader, modes.items[i]);
    const Link link = mode == LEAF_MODE ? ~trees->leaf_count++ : trees->branch_count++;
    names.sorted[i] = (NodeName){tree_ids[i], ids[i], i, link};
    if (link >= 0)
      trees->branches[link] =
          (Branch){&values[i], 1, index_below(reader, "feature", features[i], INT32_MAX),
                   .mode = mode, .missing_is_true = missing[i]};
  }
  find_roots(reader, &names, trees);
  for (Branch *branch = trees->branches; branch < trees->branches + trees->branch_count; branch++) {
    const int64_t i = branch->values - values;
    branch->if_true = find_node(reader, &names, tree_ids[i], if_true[i]);
    branch->if_false = find_node(reader, &names, tree_ids[i], if_false[i]);
  }
  return names;
}

// `prefix` is "target" or "class". Some converters give weights to branches, where they never
// count.
static void read_votes(Reader *reader, const char *prefix, Trees *trees) {
  NodeNames names = read_nodes(reader, trees);
  Arena *scratch = reader->scratch;
  const char *ids_name = arena_format(scratch, "%s_ids", prefix);
  const int32_t count = length_of(reader, ids_name);
  const int64_t *targets = read_integers(reader, ids_name, count);
  const int64_t *tree_ids =
      read_integers(reader, arena_format(scratch, "%s_treeids", prefix), count);
  const int64_t *ids = read_integers(reader, arena_format(scratch, "%s_nodeids", prefix), count);
  const double *weights =
      read_reals(reader, read_either, arena_format(scratch, "%s_weights", prefix), count);
  trees->votes = NEW_BUFFER(scratch, Vote, count);
  for (int32_t i = 0; i < count; i++) {
    const Link link = find_node(reader, &names, tree_ids[i], ids[i]);
    const int32_t target = index_below(reader, prefix, targets[i], trees->target_count);
    if (link < 0) trees->votes[trees->vote_count++] = (Vote){weights[i], ~link, target};
  }
}

// One base value serves all targets.
static void read_base_values(Reader *reader, int64_t targets, Ensemble *op) {
  const Tensor *given = read_either(reader, "base_values");
  if (given->count == 0) return;
  if (given->count > 1 && !check(reader, require_entries("base_values", given->count, targets)))
    return;
  op->base_values = NEW_BUFFER(reader->ctx->arena, double, targets);
  for (int64_t i = 0; i < targets; i++)
    op->base_values[i] = ((const double *)given->data)[i % given->count];
}

static Status parse_tree_regressor(ParseContext *ctx, void *state) {
  Ensemble *op = state;
  Reader reader = {ctx, arena_child(ctx->arena)};
  op->transform = parse_post_transform(ctx);
  Trees trees = {
      .target_count = parse_bounded(ctx, "n_targets", 1, 1, MAX_TREE_ENTRIES),
      .aggregate = parse_choice(ctx, "aggregate_function", "AVERAGE SUM MIN MAX", AGGREGATE_SUM),
  };
  read_votes(&reader, "target", &trees);
  read_base_values(&reader, trees.target_count, op);
  return compile(&reader, &trees, op);
}

// Where two classes get votes under one id, those are the second class's: probabilities if they
// can be, else margins.
static void merge_binary_votes(Trees *trees, Ensemble *op) {
  if (trees->target_count != 2 || trees->vote_count == 0) return;
  const int32_t target = trees->votes[0].target;
  bool are_probabilities = op->transform == POST_NONE || op->transform == POST_PROBIT;
  for (int32_t i = 0; i < trees->vote_count; i++) {
    if (trees->votes[i].target != target) return;
    if (trees->votes[i].weight < 0) are_probabilities = false;
  }
  for (int32_t i = 0; i < trees->vote_count; i++)
    trees->votes[i].target = 0;
  trees->target_count = 1;
  if (op->base_values) op->base_values += target;
  op->binary_total = are_probabilities;
}

static Status parse_tree_classifier(ParseContext *ctx, void *state) {
  Ensemble *op = state;
  TRY(parse_labels(ctx, "classlabels_int64s", "classlabels_strings", &op->labels));
  Reader reader = {ctx, arena_child(ctx->arena)};
  op->transform = parse_post_transform(ctx);
  Trees trees = {.aggregate = AGGREGATE_SUM};
  trees.target_count = 1 + index_below(&reader, "label", op->labels->count - 1, MAX_TREE_ENTRIES);
  read_votes(&reader, "class", &trees);
  read_base_values(&reader, trees.target_count, op);
  merge_binary_votes(&trees, op);
  return compile(&reader, &trees, op);
}

// ---- Running

static Status infer_ensemble(InferContext *ctx, const void *state) {
  const Ensemble *op = state;
  Dim rows, features;
  TRY(infer_feature_rows(ctx, &rows, &features));
  if (dim_is_integer(features) && features.value < forest_features(op->forest))
    return fail(RUN_FAILED, "the input has %" PRId64 " features, but the trees need %" PRId64,
                features.value, forest_features(op->forest));
  if (op->labels)
    infer_classes(ctx, op->labels, rows, op->labels->count);
  else
    infer_scores(ctx, 0, op->keeps_type ? ctx->inputs[0]->type : TYPE_F32, rows, op->targets);
  return OK;
}

typedef struct {
  const Ensemble *op;
  const RunContext *ctx;
} EnsembleRun;

static void finish_row(const void *context, int64_t row, double *scores) {
  const EnsembleRun *run = context;
  const Ensemble *op = run->op;
  for (int64_t i = 0; op->base_values && i < op->targets; i++)
    scores[i] += op->base_values[i];
  if (op->labels) {
    // Classes that tie in the output tie for the label too, whatever the rounding of their weights.
    for (int64_t i = 0; i < op->targets; i++)
      scores[i] = (float)scores[i];
    if (op->labels->count > op->targets) {
      scores[1] = scores[0];
      scores[0] = op->binary_total - scores[1];
    }
    write_label(op->labels, best_score(scores, op->labels->count), run->ctx->outputs[0], row);
  }
  write_scores(op->transform, scores, run_output(run->ctx, op->labels != NULL), row);
}

static Status run_ensemble(RunContext *ctx, const void *state) {
  const EnsembleRun run = {state, ctx};
  forest_evaluate(run.op->forest, ctx->pool, ctx->scratch, ctx->inputs[0], finish_row, &run);
  return OK;
}

#define ENSEMBLE                                                                                   \
  .min_inputs = 1, .state_size = sizeof(Ensemble), .infer = infer_ensemble, .run = run_ensemble,   \
  .lanes = lanes_feature_rows

const Operator ml_tree_operators[] = {
    {"TreeEnsemble", ML_DOMAIN, .since = 5, ENSEMBLE, .types = TYPES_FLOAT,
     .parse = parse_tree_ensemble, .arithmetic = DOES_STEP},
    {"TreeEnsembleRegressor", ML_DOMAIN, ENSEMBLE, .types = TYPES_FEATURE,
     .parse = parse_tree_regressor, .arithmetic = DOES_STEP},
    {"TreeEnsembleClassifier", ML_DOMAIN, ENSEMBLE, .max_outputs = 2, .types = TYPES_FEATURE,
     .parse = parse_tree_classifier},
    {0},
};
