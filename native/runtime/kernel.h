// The contract between generated code and the runtime. Exported objects hold such code, so a change
// to it needs a new version of their format (exported.cpp), and the old one must go on working.
#pragma once

#include <opsmith/opsmith.h>

#include <memory>
#include <string>
#include <vector>

namespace opsmith {

struct KernelContext;
struct SortRequest;

// Runs iterations `begin` to `end`. A reduction leaves its total in `partial`.
using Iterations = int (*)(KernelContext *, void *environment, int64_t begin, int64_t end,
                           void *partial);

constexpr int64_t kMaxChunks = 1024;
constexpr int64_t kPartialBytes = 32;

struct KernelContext {
  // Runs `count` iterations, each of about `cost` instructions, in chunks whose length is a
  // multiple of `step`. Gives the number of chunks, or -1 to stop. Chunks do not depend on the
  // number of threads, so neither does a sum of their `partials`.
  int64_t (*parallel)(KernelContext *, Iterations, void *environment, int64_t count, int64_t step,
                      double cost, char *partials);
  // Long loops call this now and then. Nonzero means stop.
  int (*attend)(KernelContext *);
  int (*fail)(KernelContext *, int check, const opsmith_scalar *values, int count);
  // Memory that lasts until the calling function returns. Null means stop. Since format 2.
  void *(*scratch)(KernelContext *, int64_t bytes);
  // The threads that `parallel` would use, and the bytes in one core's L2 cache. Since format 2.
  int64_t (*threads)(KernelContext *);
  int64_t (*cache_bytes)(KernelContext *);
  // Nonzero means stop. Since format 3.
  int (*sort)(KernelContext *, const SortRequest *);
  // The memory of a late output of that shape. Null means stop. Since format 3.
  void *(*output)(KernelContext *, int64_t position, const int64_t *shape);
};

// `parameters` are each tensor's sizes and strides, the strides of each strided output, and then
// the scalars; launch also gets each output's bytes. `buffers` are the tensors, the outputs and the
// workspaces; plan gives the bytes of the last two. Any negative size of a late output is late.
using PlanFunction = int (*)(KernelContext *, const int64_t *parameters, int64_t *output_sizes,
                             int64_t *buffer_bytes);
using LaunchFunction = int (*)(KernelContext *, const int64_t *parameters, void *const *buffers);

constexpr int kRespecialise = -1;  // the check that asks for other code, as in ir/nodes.py
constexpr int kAnyStride = 2;

struct TensorSpec {
  int32_t dtype, rank;
  bool strided;                   // otherwise contiguous
  std::vector<int> strides = {};  // those that the code takes for granted, else kAnyStride
  opsmith_access access = OPSMITH_MAY_WRITE;  // exported tables do not say
  std::vector<int> order = {};  // a dense output's axes from the outermost, unless it is row-major
  bool is_late = false;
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
  // For callers without Python: each check's text, where {i3} is its value 3 as an integer, {u3} as
  // an unsigned one and {f3} as a float, and {{ is a brace.
  std::vector<std::string> messages = {};
  bool is_for_device = false;       // then launch needs a stream
  LaunchFunction finish = nullptr;  // as an executor's
};

constexpr size_t kExecutorsPerKernel = 64;

// Whether the kernel was compiled for such arguments.
bool accepts(const Kernel &kernel, const opsmith_plan_args &args);

opsmith_operator *make_operator(Kernel kernel);

}  // namespace opsmith
