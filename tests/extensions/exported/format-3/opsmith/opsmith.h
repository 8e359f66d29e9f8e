/* The two-stage interface that every Opsmith operator implements.
 *
 *   plan    sees shapes, strides, dtypes and scalars, never data. It checks them, and gives an
 *           executor, which holds the outputs' types and the size of the workspace.
 *   launch  sees addresses, and computes. It asks for an output's memory only if that output is
 *           late, which is to say that its size depends on data.
 *
 * Each struct that may grow starts with its `size` and `version`. Fields are only ever added at
 * the end, so a reader uses those that `size` covers. Set both with OPSMITH_INIT.
 */
#ifndef OPSMITH_OPSMITH_H
#define OPSMITH_OPSMITH_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPSMITH_ABI_VERSION 1
#define OPSMITH_MAX_RANK 16
#define OPSMITH_MAX_SIZE ((int64_t)1 << 48)
#define OPSMITH_LATE_SIZE (-1) /* in the shape of a late output */
#define OPSMITH_MAX_REPORTED 64
#define OPSMITH_ALIGNMENT 64

/* Gives the first two fields of a struct: `opsmith_error error = {OPSMITH_INIT(opsmith_error)};` */
#define OPSMITH_INIT(type) sizeof(type), OPSMITH_ABI_VERSION

typedef enum opsmith_dtype {
  OPSMITH_BOOL,
  OPSMITH_INT8,
  OPSMITH_INT16,
  OPSMITH_INT32,
  OPSMITH_INT64,
  OPSMITH_UINT8,
  OPSMITH_UINT16,
  OPSMITH_UINT32,
  OPSMITH_UINT64,
  OPSMITH_FLOAT16,
  OPSMITH_BFLOAT16,
  OPSMITH_FLOAT32,
  OPSMITH_FLOAT64,
  OPSMITH_COMPLEX64,
  OPSMITH_COMPLEX128
} opsmith_dtype;

typedef enum opsmith_status {
  OPSMITH_OK,
  OPSMITH_CHECK_FAILED, /* an assertion, a bounds check or the like */
  OPSMITH_BAD_ARGUMENT,
  OPSMITH_NO_MEMORY,
  OPSMITH_CANCELLED, /* the checkpoint asked for it */
  OPSMITH_BAD_TYPE,
  OPSMITH_OUT_OF_RANGE,
  OPSMITH_FAILED /* for any other cause */
} opsmith_status;

/* What a launch does with a tensor argument. */
typedef enum opsmith_access { OPSMITH_READS, OPSMITH_WRITES, OPSMITH_MAY_WRITE } opsmith_access;

/* A tensor without its data. Strides count elements. */
typedef struct opsmith_layout {
  int32_t dtype;
  int32_t rank;
  const int64_t *shape;
  const int64_t *strides;
} opsmith_layout;

/* Every float is passed as a double, and a complex number as two. */
typedef union opsmith_scalar {
  int64_t integer;
  double real;
} opsmith_scalar;

/* Filled in when a stage does not return OPSMITH_OK. It will never grow. */
typedef struct opsmith_error {
  uint32_t size, version;
  int32_t check; /* which of the operator's checks failed */
  int32_t value_count;
  opsmith_scalar values[OPSMITH_MAX_REPORTED]; /* what that check reports, such as an index */
  char message[4096];
} opsmith_error;

/* Called on the caller's thread once a stage proves to be long, and then about ten times a second.
 * Returning nonzero cancels the stage. */
typedef struct opsmith_checkpoint {
  int (*function)(void *data);
  void *data;
} opsmith_checkpoint;

/* Called on the caller's thread, once for each late output, when a launch has found its layout.
 * It gives the address of contiguous memory on the launch's device, which stays the caller's even
 * if the launch then fails. Returning nonzero fails the launch with OPSMITH_NO_MEMORY. */
typedef struct opsmith_allocator {
  int (*function)(void *data, int32_t output, const opsmith_layout *layout, void **address);
  void *data;
} opsmith_allocator;

typedef struct opsmith_plan_args {
  uint32_t size, version;
  int32_t tensor_count, scalar_count;
  const opsmith_layout *tensors;
  const opsmith_scalar *scalars;
  int32_t output_count; /* 0, unless the caller gives the outputs' strides */
  const opsmith_layout *outputs;
  opsmith_checkpoint checkpoint;
} opsmith_plan_args;

/* No tensor that is written may overlap itself or any other. */
typedef struct opsmith_launch_args {
  uint32_t size, version;
  void *const *tensors;
  void *const *outputs;
  const opsmith_scalar *scalars; /* the same as were planned with */
  void *workspace;               /* aligned to OPSMITH_ALIGNMENT */
  /* Null on the CPU. With a device's stream, launch only queues its work: keep the executor and
   * all the memory until the stream has passed it. */
  void *stream;
  opsmith_checkpoint checkpoint;
  /* For the late outputs, whose entries in `outputs` are not read. */
  opsmith_allocator allocator;
} opsmith_launch_args;

typedef struct opsmith_executor opsmith_executor;
struct opsmith_executor {
  uint32_t size, version;
  int32_t output_count;
  const opsmith_layout *outputs;
  uint64_t workspace_size;
  opsmith_status (*launch)(opsmith_executor *self, const opsmith_launch_args *args,
                           opsmith_error *error);
  void (*release)(opsmith_executor *self);
  /* Operators written in C++ learn the rest only in plan. The others leave it zero. */
  const uint8_t *access; /* an opsmith_access for each tensor */
  /* For each output, the tensor that it is, or -1. Launch copies that tensor to the output,
   * unless the output's address is null. */
  const int32_t *same_as;
  int32_t is_tuple; /* whether the outputs are a sequence, even if there is only one */
  /* Null unless a check can fail on a device. Then call it with a launch's arguments, while the
   * workspace is still that launch's. It waits for the stream, and gives the launch's status. */
  opsmith_status (*finish)(opsmith_executor *self, const opsmith_launch_args *args,
                           opsmith_error *error);
};

typedef struct opsmith_operator opsmith_operator;
struct opsmith_operator {
  uint32_t size, version;
  const char *name;
  /* On success the caller owns `*executor`, which may outlive the operator, and must release it. */
  opsmith_status (*plan)(opsmith_operator *self, const opsmith_plan_args *args,
                         opsmith_executor **executor, opsmith_error *error);
  void (*release)(opsmith_operator *self);
};

static inline int opsmith_is_late(const opsmith_layout *output) {
  int32_t axis = 0;
  while (axis < output->rank && output->shape[axis] != OPSMITH_LATE_SIZE) ++axis;
  return axis < output->rank;
}

/* These give 0 and "unknown" for a dtype that is newer than this header. */
static inline int64_t opsmith_dtype_size(int32_t dtype) {
  static const int8_t sizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16};
  return (uint32_t)dtype <= OPSMITH_COMPLEX128 ? sizes[dtype] : 0;
}

static inline const char *opsmith_dtype_name(int32_t dtype) {
  static const char *const names[] = {"bool",     "int8",    "int16",   "int32",     "int64",
                                      "uint8",    "uint16",  "uint32",  "uint64",    "float16",
                                      "bfloat16", "float32", "float64", "complex64", "complex128"};
  return (uint32_t)dtype <= OPSMITH_COMPLEX128 ? names[dtype] : "unknown";
}

#ifdef __cplusplus
}
#endif
#endif
