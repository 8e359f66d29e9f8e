/* The C interface between a compiled extension and Opsmith. Write extensions with extension.h.
 *
 * A module's function is a plan stage. It records tensors, steps and results in a call, and the
 * runtime makes an executor of that.
 *
 * Arguments other than tensors travel as words. A value is the letter of its type, and then:
 *
 *   T                  nothing: it is the next tensor
 *   z c h i l C H I L  a bool, int8 to int64, or uint8 to uint64, as an integer
 *   f d                a float or a double, as a double
 *   D                  an opsmith_dtype
 *   S                  a number: its dtype (bool, int64, float64 or complex128) and two words
 *   s                  a string: its length n, and its bytes in n / 8 + 1 words, padded with 0
 *   [                  a list: its items' letter, their count, and the items
 *   ?                  an absent value: the letter that it would have had
 *
 * Structs that do not start with a size will never grow.
 * A parameter's type is a letter, after any `[` and `?`: "?[l" is an optional list of int64.
 */
#ifndef OPSMITH_MODULE_H
#define OPSMITH_MODULE_H

#include <opsmith/opsmith.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Calls are reused but never freed, so a tensor that outlives its call can tell by `serial`. */
typedef struct opsmith_call {
  const struct opsmith_services *services;
  uint64_t serial;
} opsmith_call;

/* A call numbers its tensors from 0, starting with the arguments. */
typedef struct opsmith_use {
  int32_t tensor;
  int32_t access;  /* an opsmith_access */
  int32_t strided; /* whether it is seen with its own shape and strides, or else as contiguous */
  int32_t rank;
  const int64_t *shape;
} opsmith_use;

typedef struct opsmith_step {
  uint32_t size, version;
  int32_t use_count;
  const opsmith_use *uses;
  uint64_t workspace_size;
  void *closure;
  opsmith_status (*launch)(void *closure, void *workspace, void *stream, opsmith_error *error);
  void (*release)(void *closure); /* called once, even if the step is refused */
} opsmith_step;

/* `words` are the arguments of `name`GetWorkspaceSize but for its last two. `uses` start with the
 * tensors among them. */
typedef struct opsmith_aclnn_step {
  uint32_t size, version;
  int32_t use_count, word_count;
  const opsmith_use *uses;
  const char *name;
  const opsmith_scalar *words;
} opsmith_aclnn_step;

typedef struct opsmith_services {
  uint32_t size, version;
  /* For plan. `contents` may be null; they are copied. */
  opsmith_status (*add_tensor)(opsmith_call *, int32_t dtype, int64_t rank, const int64_t *shape,
                               const void *contents, int32_t *tensor, opsmith_error *);
  opsmith_status (*add_step)(opsmith_call *, const opsmith_step *, opsmith_error *);
  opsmith_status (*add_aclnn_step)(opsmith_call *, const opsmith_aclnn_step *, opsmith_error *);
  opsmith_status (*set_results)(opsmith_call *, int32_t count, const opsmith_use *,
                                int32_t is_tuple, opsmith_error *);
  /* For launch, from any of its threads. It gives null, or else why there is no address. */
  const char *(*address)(opsmith_call *, const opsmith_use *, void **address);
  /* Runs `body` on ranges that cover 0 to `count`, until it gives nonzero. Nonzero if cancelled. */
  int (*parallel_for)(int64_t count, int64_t grain, int (*body)(void *, int64_t, int64_t), void *);
} opsmith_services;

typedef struct opsmith_parameter {
  const char *name; /* may be null */
  const char *type;
  int32_t keyword_only, default_length;
  const opsmith_scalar *default_words;
} opsmith_parameter;

typedef struct opsmith_function {
  uint32_t size, version;
  const char *name, *doc;
  int32_t parameter_count;
  const opsmith_parameter *parameters;
  void *closure;
  opsmith_status (*record)(void *closure, opsmith_call *, const opsmith_plan_args *,
                           opsmith_error *);
} opsmith_function;

typedef struct opsmith_module {
  uint32_t size, version;
  const char *doc;
  int32_t function_count;
  const opsmith_function *const *functions;
} opsmith_module;

/* A module exports one of these, named `opsmith_open_module`. It gives null on failure. */
typedef const opsmith_module *(*opsmith_module_opener)(const opsmith_services *, opsmith_error *);

#ifdef __cplusplus
}
#endif
#endif
