// NonMaxSuppression.
#include "ops/core/operator.h"
#include "tensor/convert.h"

#include <math.h>
#include <string.h>

enum { BOXES, SCORES, MOST_BOXES, OVERLAP_LIMIT, SCORE_LIMIT };

typedef struct {
  float low[2], high[2], area;
} Box;

typedef struct {
  float score;
  int64_t index;
} Candidate;

static Status parse(ParseContext *ctx, void *state) {
  *(bool *)state = parse_bounded(ctx, "center_point_box", 0, 0, 1);
  return OK;
}

static Status infer(InferContext *ctx, const void *state) {
  TRY(require_same_type(ctx, SCORES, BOXES));
  TRY(require_rank(ctx, BOXES, 3, 3));
  TRY(require_rank(ctx, SCORES, 3, 3));
  const Dim *boxes = ctx->inputs[BOXES]->dims, *scores = ctx->inputs[SCORES]->dims;
  TRY(require_equal(ctx, boxes[0], scores[0], "the batches of boxes and scores"));
  TRY(require_equal(ctx, boxes[1], scores[2], "the numbers of boxes and of their scores"));
  TRY(require_equal(ctx, boxes[2], dim_of(4), "the last axis of boxes and a box's coordinates"));
  for (int input = MOST_BOXES; input <= SCORE_LIMIT; input++) {
    TRY(require_type(ctx, input, input == MOST_BOXES ? TYPES_INDEX : TYPES_FLOAT));
    const Fact *fact = infer_input(ctx, input);
    if (fact && !dim_is(fact_count(fact), 0)) TRY(require_scalar(ctx, input));
  }
  Fact *output = infer_output(ctx, 0, TYPE_I64, 2);
  output->dims[0] = infer_unknown(ctx);
  output->dims[1] = dim_of(3);
  return OK;
}

static Box box_of(const float *numbers, bool centered) {
  Box box;
  for (int i = 0; i < 2; i++) {
    const float a = numbers[i], b = numbers[2 + i];
    box.low[i] = centered ? a - b / 2 : a < b ? a : b;
    box.high[i] = centered ? a + b / 2 : a < b ? b : a;
  }
  box.area = (box.high[0] - box.low[0]) * (box.high[1] - box.low[1]);
  return box;
}

static bool overlaps(const Box *a, const Box *b, float limit) {
  float shared = 1;
  for (int i = 0; i < 2; i++) {
    const float low = a->low[i] > b->low[i] ? a->low[i] : b->low[i];
    const float high = a->high[i] < b->high[i] ? a->high[i] : b->high[i];
    if (high <= low) return false;
    shared *= high - low;
  }
  return shared / (a->area + b->area - shared) > limit;
}

static bool comes_before(Candidate a, Candidate b) {
  return a.score > b.score || (a.score == b.score && a.index < b.index);
}

// Candidates form a heap, since usually only the first few are ever looked at.
static void sift_down(Candidate *heap, int64_t count, int64_t place) {
  const Candidate sinking = heap[place];
  for (int64_t child; (child = 2 * place + 1) < count; place = child) {
    child += child + 1 < count && comes_before(heap[child + 1], heap[child]);
    if (!comes_before(heap[child], sinking)) break;
    heap[place] = heap[child];
  }
  heap[place] = sinking;
}

typedef struct {
  bool centered, limits_score;
  int64_t boxes, most;
  float overlap_limit, score_limit;
  Candidate *heap;
  Box *kept;
} Search;

// Writes the chosen boxes' indices, and returns how many there are.
static int64_t choose_boxes(const Search *search, const float *boxes, const float *scores,
                            int64_t *chosen) {
  Candidate *heap = search->heap;
  int64_t count = 0, kept = 0;
  for (int64_t i = 0; i < search->boxes; i++)
    if (!search->limits_score || scores[i] > search->score_limit)
      heap[count++] = (Candidate){isnan(scores[i]) ? -INFINITY : scores[i], i};
  for (int64_t i = count / 2 - 1; i >= 0; i--)
    sift_down(heap, count, i);
  while (count > 0 && kept < search->most) {
    chosen[kept] = heap[0].index;
    heap[0] = heap[--count];
    sift_down(heap, count, 0);
    const Box box = search->kept[kept] = box_of(boxes + 4 * chosen[kept], search->centered);
    int64_t other = 0;
    while (other < kept && !overlaps(&box, &search->kept[other], search->overlap_limit))
      other++;
    kept += other == kept;
  }
  return kept;
}

static bool has_element(const Tensor *tensor) { return tensor && tensor->count > 0; }

static Status run(RunContext *ctx, const void *state) {
  const Tensor *boxes = ctx->inputs[BOXES], *scores = ctx->inputs[SCORES];
  Search search = {*(const bool *)state, has_element(run_input(ctx, SCORE_LIMIT)), boxes->dims[1]};
  if (has_element(run_input(ctx, MOST_BOXES)))
    search.most = clamp_i64(tensor_integer_at(ctx->inputs[MOST_BOXES], 0), 0, search.boxes);
  if (has_element(run_input(ctx, OVERLAP_LIMIT)))
    search.overlap_limit = (float)tensor_real_at(ctx->inputs[OVERLAP_LIMIT], 0);
  if (search.limits_score) search.score_limit = (float)tensor_real_at(ctx->inputs[SCORE_LIMIT], 0);
  if (!(search.overlap_limit >= 0 && search.overlap_limit <= 1))
    return fail(INVALID_ARGUMENT, "iou_threshold is %g; expected 0 to 1", search.overlap_limit);
  if (scores->count == 0 || search.most == 0)
    return run_allocate(ctx, 0, TYPE_I64, 2, (int64_t[]){0, 3});

  search.heap = NEW_BUFFER(ctx->scratch, Candidate, search.boxes);
  search.kept = NEW_BUFFER(ctx->scratch, Box, search.most);
  const int64_t classes = scores->dims[1], lists = scores->dims[0] * classes;
  int64_t *chosen = NEW_BUFFER(ctx->scratch, int64_t, (lists * search.most));
  int64_t *ends = NEW_BUFFER(ctx->scratch, int64_t, lists), total = 0;
  for (int64_t list = 0; list < lists; list++)
    ends[list] = total +=
        choose_boxes(&search, (const float *)boxes->data + list / classes * search.boxes * 4,
                     (const float *)scores->data + list * search.boxes, chosen + total);

  TRY(run_allocate(ctx, 0, TYPE_I64, 2, (int64_t[]){total, 3}));
  int64_t *rows = ctx->outputs[0]->data;
  for (int64_t list = 0, i = 0; list < lists; list++)
    for (; i < ends[list]; i++)
      memcpy(rows + 3 * i, (int64_t[]){list / classes, list % classes, chosen[i]},
             3 * sizeof *rows);
  return OK;
}

const Operator suppression_operators[] = {
    {"NonMaxSuppression", .since = 10, .min_inputs = 2, .max_inputs = 5,
     .types = TYPE_BIT(TYPE_F32) | TYPES_HALF, .compute = COMPUTE_WIDENED,
     .state_size = sizeof(bool), .parse = parse, .infer = infer, .run = run},
    {0},
};
