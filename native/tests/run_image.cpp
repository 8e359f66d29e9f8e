// Runs one compiled operator on a description from standard input, and writes its outputs to
// standard output. tests/backends/test_aarch64.py builds this for an emulator.
#include <cstdio>
#include <cstdlib>

#include "runtime/image.h"
#include "runtime/kernel.h"

using namespace opsmith;

static int64_t number() {
  int64_t value;
  if (std::fread(&value, sizeof value, 1, stdin) != 1) std::abort();
  return value;
}

static std::string bytes() {
  std::string text(number(), 0);
  if (std::fread(text.data(), 1, text.size(), stdin) != text.size()) std::abort();
  return text;
}

struct Tensor {
  int32_t dtype = number();
  std::string shape = bytes(), strides = bytes(), memory = bytes();
  int64_t origin = number();

  opsmith_layout layout() const {
    return {dtype, static_cast<int32_t>(shape.size() / 8),
            reinterpret_cast<const int64_t *>(shape.data()),
            reinterpret_cast<const int64_t *>(strides.data())};
  }
};

int main() {
  std::string code = bytes();
  std::map<std::string, size_t> imports;
  for (int64_t count = number(); count--;) {
    std::string name = bytes();
    imports[name] = number();
  }
  Image image(code, imports);
  Kernel kernel;
  kernel.plan = image.at<PlanFunction>(number());
  kernel.launch = image.at<LaunchFunction>(number());
  kernel.workspace_count = number();
  std::vector<opsmith_scalar> scalars(kernel.scalar_count = number());
  for (auto &scalar : scalars) scalar.integer = number();
  int32_t inputs = number();
  std::vector<Tensor> tensors(number());
  std::vector<opsmith_layout> layouts;
  std::vector<void *> addresses;
  for (Tensor &tensor : tensors) {
    auto &specs = static_cast<int32_t>(layouts.size()) < inputs ? kernel.tensors : kernel.outputs;
    layouts.push_back(tensor.layout());
    specs.push_back({tensor.dtype, layouts.back().rank, &specs == &kernel.tensors});
    addresses.push_back(tensor.memory.data() + tensor.origin);
  }

  opsmith_operator *op = make_operator(kernel);
  opsmith_executor *executor;
  opsmith_error error{};
  opsmith_plan_args plan{OPSMITH_INIT(opsmith_plan_args),
                         inputs,
                         kernel.scalar_count,
                         layouts.data(),
                         scalars.data(),
                         0,
                         nullptr,
                         {}};
  if (op->plan(op, &plan, &executor, &error)) return 3;
  std::vector<int64_t> workspace(executor->workspace_size / 8);
  opsmith_launch_args launch{OPSMITH_INIT(opsmith_launch_args),
                             addresses.data(),
                             addresses.data() + inputs,
                             scalars.data(),
                             workspace.data(),
                             nullptr,
                             {},
                             {}};
  if (executor->launch(executor, &launch, &error)) return 3;
  for (size_t k = inputs; k < tensors.size(); ++k)
    std::fwrite(tensors[k].memory.data(), 1, tensors[k].memory.size(), stdout);
}
