/* Calls the operators of sample.py, and compares them with plain C. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sample.h"

#define CHECK(condition)                                              \
  if (!(condition)) {                                                 \
    printf("line %d: %s\n%s\n", __LINE__, #condition, error.message); \
    exit(1);                                                          \
  }
#define SIZES(...) ((int64_t[]){__VA_ARGS__})
#define ADDRESSES(...) ((void *[]){__VA_ARGS__})
#define PLAN(...) ((opsmith_plan_args){OPSMITH_INIT(opsmith_plan_args), __VA_ARGS__})

static opsmith_error error = {OPSMITH_INIT(opsmith_error)};

static int cancel(void *cancels) { return cancels != NULL; }

static opsmith_status call(opsmith_operator *op, opsmith_plan_args plan, void **tensors,
                           void **outputs) {
  opsmith_executor *executor;
  opsmith_status status = op->plan(op, &plan, &executor, &error);
  op->release(op);
  if (status) return status;
  opsmith_launch_args launch = {OPSMITH_INIT(opsmith_launch_args), tensors, outputs, plan.scalars,
                                aligned_alloc(OPSMITH_ALIGNMENT, executor->workspace_size)};
  launch.checkpoint = (opsmith_checkpoint){cancel, plan.checkpoint.data};
  status = executor->launch(executor, &launch, &error);
  free(launch.workspace);
  executor->release(executor);
  return status;
}

static void check_total(void) {
  enum { kRows = 1001, kColumns = 999 };
  static double x[kRows][kColumns];
  double got, all = 0, first_column = 0, scale = 3;
  for (int r = 0; r < kRows; ++r) {
    for (int c = 0; c < kColumns; ++c) x[r][c] = (r + c) % 7, all += x[r][c] * x[r][c];
    first_column += x[r][0] * x[r][0];
  }
  opsmith_layout whole = {OPSMITH_FLOAT64, 2, SIZES(kRows, kColumns), SIZES(kColumns, 1)};
  CHECK(!call(sample_total(), PLAN(1, 0, &whole), ADDRESSES(x), ADDRESSES(&got)) && got == all);
  opsmith_layout upwards[] = {{OPSMITH_FLOAT64, 1, SIZES(kRows), SIZES(-kColumns)},
                              {OPSMITH_FLOAT64, 0}};
  CHECK(
      !call(sample_total(), PLAN(2, 0, upwards), ADDRESSES(x[kRows - 1], &scale), ADDRESSES(&got)));
  CHECK(got == 3 * first_column);
  CHECK(call(sample_total(), PLAN(1, 0, &whole), ADDRESSES(x), NULL) == OPSMITH_BAD_ARGUMENT);
  whole.strides = SIZES(1, kRows);
  CHECK(call(sample_total(), PLAN(1, 0, &whole), NULL, NULL) == OPSMITH_BAD_ARGUMENT);
  CHECK(strstr(error.message, "total(float64[:, :])") && strstr(error.message, "(1, 1001)"));
}

static void check_ramp(void) {
  float out[5][2][2] = {0};
  opsmith_scalar scalars[] = {{5}, {.real = 2}, {.real = -1}};
  opsmith_layout every_other = {OPSMITH_COMPLEX64, 1, SIZES(5), SIZES(2)};
  CHECK(!call(sample_ramp(), PLAN(0, 3, NULL, scalars, 1, &every_other), NULL, ADDRESSES(out)));
  for (int k = 0; k < 5; ++k) CHECK(out[k][0][0] == 2 * k && out[k][0][1] == -k && !out[k][1][0]);
  scalars[0].integer = 6;
  CHECK(call(sample_ramp(), PLAN(0, 3, NULL, scalars, 1, &every_other), NULL, NULL));
  CHECK(strstr(error.message, "must have shape (6,)"));
  scalars[0].integer = -4;
  CHECK(call(sample_ramp(), PLAN(0, 3, NULL, scalars, 1, &every_other), NULL, NULL));
  CHECK(strstr(error.message, "{n} is -4") && strstr(error.message, "sample.py:"));
}

static void check_scatter(void) {
  float into[4] = {0};
  int32_t indices[] = {2, 3};
  opsmith_scalar value = {.real = 1};
  opsmith_layout layouts[] = {{OPSMITH_FLOAT32, 1, SIZES(3), SIZES(1)},
                              {OPSMITH_INT32, 1, SIZES(2), SIZES(1)}};
  opsmith_plan_args plan = PLAN(2, 1, layouts, &value);
  CHECK(call(sample_scatter(), plan, ADDRESSES(into, indices), NULL) == OPSMITH_CHECK_FAILED);
  CHECK(strstr(error.message, "index 3 is out of") && !into[3]);
  indices[1] = 0;
  CHECK(!call(sample_scatter(), plan, ADDRESSES(into, indices), NULL));
  CHECK(fabs(into[0] - exp(1)) < 1e-6 && !into[1] && into[2] == into[0]);
  value.real = -0.25;
  CHECK(call(sample_scatter(), plan, ADDRESSES(into, indices), NULL) == OPSMITH_CHECK_FAILED);
  CHECK(strstr(error.message, "-0.25 is negative"));
}

static void check_widths(void) {
  for (int64_t size = 2, width = 0; size <= 4; ++size) {
    int8_t data[4], count = 0;
    opsmith_layout part = {OPSMITH_INT8, 1, &size, SIZES(1)}, parts[] = {part, part};
    opsmith_status status =
        call(sample_widths(), PLAN(2, 0, parts), ADDRESSES(data, data), ADDRESSES(&width, &count));
    CHECK(size == 3 ? status == OPSMITH_BAD_ARGUMENT : !status && width == size && count == 2);
  }
}

static void check_spin(void) {
  int32_t flag = 0;
  opsmith_layout layout = {OPSMITH_INT32, 1, SIZES(1), SIZES(1)};
  opsmith_plan_args plan = PLAN(1, 0, &layout, .checkpoint = {NULL, &flag});
  CHECK(call(sample_spin(), plan, ADDRESSES(&flag), NULL) == OPSMITH_CANCELLED);
}

#ifdef OPSMITH_LATE_SIZE /* since format 3 */
typedef struct {
  int64_t count;
  int32_t values[3];
} few;

static int allocate_few(void *data, int32_t output, const opsmith_layout *layout, void **address) {
  few *result = data;
  *address = result->values;
  return output || (result->count = layout->shape[0]) > 3;
}

static void check_distinct(void) {
  int32_t x[] = {7, -1, 7, 3, -1};
  opsmith_layout layout = {OPSMITH_INT32, 1, SIZES(5), SIZES(1)};
  opsmith_operator *op = sample_distinct();
  opsmith_executor *executor;
  CHECK(!op->plan(op, &PLAN(1, 0, &layout), &executor, &error));
  CHECK(executor->outputs[0].shape[0] == OPSMITH_LATE_SIZE && opsmith_is_late(executor->outputs));
  opsmith_launch_args launch = {OPSMITH_INIT(opsmith_launch_args), ADDRESSES(x), ADDRESSES(NULL),
                                NULL, aligned_alloc(OPSMITH_ALIGNMENT, executor->workspace_size)};
  CHECK(executor->launch(executor, &launch, &error) && strstr(error.message, "needs an allocator"));
  few found;
  launch.allocator = (opsmith_allocator){allocate_few, &found};
  CHECK(!executor->launch(executor, &launch, &error) && found.count == 3);
  CHECK(found.values[0] == -1 && found.values[1] == 3 && found.values[2] == 7);
  x[0] = 0;
  CHECK(executor->launch(executor, &launch, &error) == OPSMITH_NO_MEMORY);
  free(launch.workspace);
  executor->release(executor), op->release(op);
}
#endif

int main(void) {
#ifdef OPSMITH_LATE_SIZE
  check_distinct();
#endif
  check_total(), check_ramp(), check_scatter(), check_widths(), check_spin();
  puts("passed");
}
