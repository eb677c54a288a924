#include "dim/fold.h"

#include "dim/polynomial.h"

static void *combine(const DimFolder *folder, void *context, DimOperation operation, void *a,
                     void *b) {
  return a && b ? folder->combine(context, operation, a, b) : NULL;
}

static void *fold_atom(const Atom *atom, const DimFolder *folder, void *context) {
  static const DimOperation operations[] = {[ATOM_QUOTIENT] = DIM_DIVIDE,
                                            [ATOM_MIN] = DIM_MIN,
                                            [ATOM_MAX] = DIM_MAX,
                                            [ATOM_BROADCAST] = DIM_MAX};
  if (atom->kind == ATOM_SYMBOL) return folder->symbol(context, &atom->symbol);
  if (atom->kind == ATOM_QUOTIENT && dim_at_most(atom->operands[0], dim_of(0))) {
    const Dim divisor = atom->operands[1];
    const Dim raised = dim_sub(dim_sub(divisor, dim_of(1)), atom->operands[0]);
    void *top = dim_fold(raised, folder, context), *bottom = dim_fold(divisor, folder, context);
    void *quotient = combine(folder, context, DIM_DIVIDE, top, bottom);
    return combine(folder, context, DIM_MULTIPLY, quotient, folder->number(context, -1));
  }
  void *result = dim_fold(atom->operands[0], folder, context);
  for (int i = 1; i < atom->operand_count; i++)
    result = combine(folder, context, operations[atom->kind], result,
                     dim_fold(atom->operands[i], folder, context));
  return result;
}

static void *fold_term(const Term *term, const DimFolder *folder, void *context) {
  if (term->degree == 0) return folder->number(context, term->coefficient);
  void *product = fold_atom(term->atoms[0], folder, context);
  for (int k = 1; k < term->degree; k++)
    product =
        combine(folder, context, DIM_MULTIPLY, product, fold_atom(term->atoms[k], folder, context));
  if (term->coefficient == 1) return product;
  return combine(folder, context, DIM_MULTIPLY, product,
                 folder->number(context, term->coefficient));
}

void *dim_fold(Dim dim, const DimFolder *folder, void *context) {
  if (!dim.is_symbolic) return folder->number(context, dim.value);
  void *sum = fold_term(&dim.polynomial->terms[0], folder, context);
  for (int i = 1; i < dim.polynomial->count; i++)
    sum = combine(folder, context, DIM_ADD, sum,
                  fold_term(&dim.polynomial->terms[i], folder, context));
  return sum;
}
