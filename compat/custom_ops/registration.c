// Domains of operators, and the libraries that bring them.
#include "custom_ops/custom_op.h"
#include "exceptions.h"
#include "table.h"

#include <stdlib.h>
#include <string.h>

typedef struct Member {
  const OrtCustomOp *op;
  _Atomic(struct Member *) next;
} Member;

// A library may add to its domain while another thread makes a session from it.
struct OrtCustomOpDomain {
  atomic_int references;
  char *name;
  _Atomic(Member *) first;
};

struct Registration {
  atomic_int references;
  Registration *earlier;
  // One of these is set.
  OrtCustomOpDomain *domain;
  void *library;
  const gimbal_operator *(*entry)(size_t index); // Of a library written for Gimbal
};

// ---- Domains

OrtStatus *CreateCustomOpDomain(const char *name, OrtCustomOpDomain **domain) {
  TRY(allocated(*domain = calloc(1, sizeof **domain)));
  (*domain)->references = 1;
  OrtStatus *status =
      replace_string(&(*domain)->name, name && strcmp(name, "ai.onnx") != 0 ? name : "");
  if (status) {
    free(*domain);
    *domain = NULL;
  }
  return status;
}

void ReleaseCustomOpDomain(OrtCustomOpDomain *domain) {
  if (!domain || --domain->references > 0) return;
  for (Member *member = domain->first, *next; member; member = next) {
    next = member->next;
    free(member);
  }
  free(domain->name);
  free(domain);
}

OrtStatus *CustomOpDomain_Add(OrtCustomOpDomain *domain, const OrtCustomOp *op) {
  if (!domain || !op) return failure(CODE_INVALID_ARGUMENT, "the domain or the operator is NULL");
  Member *member = calloc(1, sizeof *member);
  if (!member) return allocated(NULL);
  member->op = op;
  _Atomic(Member *) *end = &domain->first;
  for (Member *found = NULL; !atomic_compare_exchange_strong(end, &found, member); found = NULL)
    end = &found->next;
  return NULL;
}

// ---- Registrations

Registration *registration_retain(Registration *registration) {
  if (registration) registration->references++;
  return registration;
}

void registration_release(Registration *registration) {
  while (registration && --registration->references == 0) {
    Registration *earlier = registration->earlier;
    ReleaseCustomOpDomain(registration->domain);
    if (registration->library) host_library_close(registration->library);
    free(registration);
    registration = earlier;
  }
}

static OrtStatus *add_registration(OrtSessionOptions *options) {
  Registration *registration = calloc(1, sizeof *registration);
  if (!registration) return allocated(NULL);
  registration->references = 1;
  registration->earlier = options->operators;
  options->operators = registration;
  return NULL;
}

OrtStatus *AddCustomOpDomain(OrtSessionOptions *options, OrtCustomOpDomain *domain) {
  if (!domain) return failure(CODE_INVALID_ARGUMENT, "the domain is NULL");
  TRY(add_registration(options));
  domain->references++;
  options->operators->domain = domain;
  return NULL;
}

// ---- Libraries

typedef struct {
  OrtStatus *(*function)(OrtSessionOptions *options, const ApiBase *base);
  OrtSessionOptions *options;
} Registering;

static OrtStatus *call_registration(void *context) {
  const Registering *job = context;
  return job->function(job->options, api_base());
}

static OrtStatus *open_library(const char *path, void **library) {
  if (!path || !*path) return failure(CODE_INVALID_ARGUMENT, "the library's path is empty");
  char reason[1024];
  *library = host_library_open(path, reason, sizeof reason);
  if (*library) return NULL;
  return failure(CODE_FAIL, "the library of operators cannot be loaded: %s", reason);
}

static OrtStatus *load_library(OrtSessionOptions *options, const char *path) {
  TRY(add_registration(options));
  Registration *added = options->operators;
  TRY(open_library(path, &added->library));
  Registering job = {host_library_symbol(added->library, "RegisterCustomOps"), options};
  if (job.function) return call_catching(call_registration, &job);
  added->entry = host_library_symbol(added->library, "gimbal_operator_entry");
  if (added->entry) {
    added->library = NULL; // It stays loaded for good, since its operators do not hold on to it
    return NULL;
  }
  return failure(CODE_FAIL, "\"%s\" has no function RegisterCustomOps or gimbal_operator_entry",
                 path);
}

OrtStatus *register_library(OrtSessionOptions *options, const char *path) {
  Registration *before = registration_retain(options->operators);
  OrtStatus *status = load_library(options, path);
  registration_release(status ? options->operators : before);
  if (status) options->operators = before;
  return status;
}

OrtStatus *RegisterCustomOpsLibrary_V2(OrtSessionOptions *options, Path path) {
  char *text = NULL;
  TRY(replace_path(&text, path));
  OrtStatus *status = register_library(options, text);
  free(text);
  return status;
}

// The client gets a handle of its own, so it cannot close the library too early.
OrtStatus *RegisterCustomOpsLibrary(OrtSessionOptions *options, const char *path, void **library) {
  *library = NULL;
  TRY(register_library(options, path));
  return open_library(path, library);
}

OrtStatus *RegisterCustomOpsUsingFunction(OrtSessionOptions *options, const char *name) {
  if (!name) return failure(CODE_INVALID_ARGUMENT, "the function's name is NULL");
  Registering job = {host_library_symbol(NULL, name), options};
  if (job.function) return call_catching(call_registration, &job);
  return failure(CODE_FAIL, "the program exports no function \"%s\"", name);
}

// ---- Into a session

// Providers are handed no custom operators, so the kernels that were written for them are left out.
static bool is_for_cpu(const OrtCustomOp *op) {
  const char *provider = op->provider ? op->provider(op) : NULL;
  return !provider || !strcmp(provider, "CPUExecutionProvider");
}

static OrtStatus *apply_from_first(const Registration *registration, OperatorHost *host,
                                   gimbal_options *translated) {
  if (!registration) return NULL;
  TRY(apply_from_first(registration->earlier, host, translated));
  for (size_t i = 0; registration->entry && registration->entry(i); i++)
    TRY(translate(gimbal_options_add_operator(translated, registration->entry(i))));
  const OrtCustomOpDomain *domain = registration->domain;
  for (const Member *member = domain ? domain->first : NULL; member; member = member->next) {
    if (!is_for_cpu(member->op)) continue;
    gimbal_operator bridge = bridge_operator(host);
    bridge.domain = domain->name;
    bridge.op_type = member->op->name(member->op);
    bridge.since = op_first_opset(member->op);
    TRY(translate(gimbal_options_add_operator(translated, &bridge)));
  }
  return NULL;
}

OrtStatus *apply_operators(OperatorHost *host, gimbal_options *translated) {
  return apply_from_first(host->options->operators, host, translated);
}

// Of the first opsets that the model has reached, the latest counts.
static OrtStatus *consider(const OrtCustomOp *op, const gimbal_custom_node *node,
                           Candidates *candidates) {
  if (!is_for_cpu(op) || strcmp(op->name(op), node->op_type) != 0) return NULL;
  const int since = op_first_opset(op);
  const int best = candidates->count ? op_first_opset(candidates->items[0]) : since;
  if ((node->opset && since > node->opset) || since < best) return NULL;
  if (since > best) candidates->count = 0;
  for (size_t i = 0; i < candidates->count; i++)
    if (candidates->items[i] == op) return NULL;
  const OrtCustomOp **items = realloc(candidates->items, (candidates->count + 1) * sizeof(void *));
  if (!items) return allocated(NULL);
  items[candidates->count++] = op;
  candidates->items = items;
  return NULL;
}

OrtStatus *find_candidates(const Registration *registration, const gimbal_custom_node *node,
                           Candidates *candidates) {
  if (!registration) return NULL;
  TRY(find_candidates(registration->earlier, node, candidates));
  const OrtCustomOpDomain *domain = registration->domain;
  if (!domain || strcmp(domain->name, node->domain) != 0) return NULL;
  for (const Member *member = domain->first; member; member = member->next)
    TRY(consider(member->op, node, candidates));
  return NULL;
}
