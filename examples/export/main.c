/* Runs an exported operator with no Python. In this folder:
 *
 *   opsmith export operators.py 'softmax(float32[:, :])' -o exported
 *   cc main.c exported/operators.o -Iexported -Lexported -lopsmith -lm \
 *      -Wl,-rpath,'$ORIGIN/exported' -o softmax
 *   ./softmax 0.5
 */
#include <stdio.h>
#include <stdlib.h>

#include "operators.h"

static void check(opsmith_status status, const opsmith_error *error) {
  if (status == OPSMITH_OK) return;
  fprintf(stderr, "%s\n", error->message);
  exit(1);
}

int main(int argc, char **argv) {
  float x[2][3] = {{1, 2, 3}, {0, 0, 0}};
  int64_t shape[] = {2, 3}, strides[] = {3, 1};
  opsmith_layout layout = {OPSMITH_FLOAT32, 2, shape, strides};
  opsmith_scalar temperature = {.real = argc > 1 ? atof(argv[1]) : 1};
  opsmith_error error = {OPSMITH_INIT(opsmith_error)};

  /* Plan checks the arguments, and gives the outputs' shapes and the size of the workspace. */
  opsmith_operator *softmax = operators_softmax();
  opsmith_plan_args plan = {OPSMITH_INIT(opsmith_plan_args), .tensor_count = 1, .scalar_count = 1,
                            .tensors = &layout, .scalars = &temperature};
  opsmith_executor *executor;
  check(softmax->plan(softmax, &plan, &executor, &error), &error);

  int64_t rows = executor->outputs[0].shape[0], columns = executor->outputs[0].shape[1];
  float *y = malloc(rows * columns * sizeof *y);
  void *workspace = aligned_alloc(OPSMITH_ALIGNMENT, executor->workspace_size);

  /* An executor may be launched any number of times, on any data of the planned layouts. */
  void *tensors[] = {x}, *outputs[] = {y};
  opsmith_launch_args launch = {OPSMITH_INIT(opsmith_launch_args), .tensors = tensors,
                                .outputs = outputs, .scalars = &temperature,
                                .workspace = workspace};
  check(executor->launch(executor, &launch, &error), &error);

  for (int64_t k = 0; k < rows * columns; ++k)
    printf("%.3f%c", y[k], (k + 1) % columns ? ' ' : '\n');
  free(workspace);
  free(y);
  executor->release(executor);
  softmax->release(softmax);
  return 0;
}
