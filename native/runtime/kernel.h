// The contract between generated code and the runtime. It is private: both come from one release.
#pragma once

#include <opsmith/opsmith.h>

#include <memory>
#include <string>
#include <vector>

namespace opsmith {

struct KernelContext;

// Runs iterations `begin` to `end`. A reduction leaves its total in `partial`.
using Task = int (*)(KernelContext *, void *environment, int64_t begin, int64_t end, void *partial);

constexpr int64_t kMaxChunks = 1024;
constexpr int64_t kPartialBytes = 32;

struct KernelContext {
  // Runs `count` iterations, each of about `cost` instructions, in chunks whose length is a
  // multiple of `step`. Gives the number of chunks, or -1 to stop. Chunks do not depend on the
  // number of threads, so neither does a sum of their `partials`.
  int64_t (*parallel)(KernelContext *, Task, void *environment, int64_t count, int64_t step,
                      double cost, char *partials);
  // Long loops call this now and then. Nonzero means stop.
  int (*attend)(KernelContext *);
  int (*fail)(KernelContext *, int check, const opsmith_scalar *values, int count);
};

// `parameters` are each tensor's sizes and strides, the strides of each strided output, and then
// the scalars; launch also gets each output's bytes. `buffers` are the tensors, the outputs and the
// workspaces; plan gives the bytes of the last two.
using PlanFunction = int (*)(KernelContext *, const int64_t *parameters, int64_t *output_sizes,
                             int64_t *buffer_bytes);
using LaunchFunction = int (*)(KernelContext *, const int64_t *parameters, void *const *buffers);

struct TensorSpec {
  int32_t dtype, rank;
  bool strided;  // of an output: whether the caller gives its strides
};

// One compiled specialisation of a Python operator.
struct Kernel {
  std::string name;
  std::vector<TensorSpec> tensors, outputs;
  int scalar_count = 0, workspace_count = 0;
  std::vector<int> planned_scalars;
  PlanFunction plan = nullptr;
  LaunchFunction launch = nullptr;
  std::shared_ptr<void> code;  // keeps those two mapped
};

constexpr size_t kExecutorsPerKernel = 64;

opsmith_operator *make_operator(Kernel kernel);

}  // namespace opsmith
