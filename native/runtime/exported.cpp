// The runtime's side of `opsmith export`: the one function that exported objects call.
// src/opsmith/extensions/export.py writes the tables that it reads.
#include <cstring>
#include <memory>

#include "cpus.h"
#include "kernel.h"
#include "layout.h"
#include "status.h"

namespace opsmith {
namespace {

// Each format's code may call more of `KernelContext`. Format 3 also has late outputs.
constexpr int64_t kFormat = 3;
enum Placement { kContiguous, kStrided, kLate };

struct ExportedKernel {
  PlanFunction plan;
  LaunchFunction launch;
  // Lists, each after its length: tensors, outputs and planned scalars. Then the numbers of
  // scalars, workspaces and messages. A tensor is its dtype, rank, placement and list of strides.
  const int64_t *numbers;
  const char *const *messages;
  const char *signature;
};

// Every later format starts with these first two fields.
struct ExportedOperator {
  int64_t format;
  const char *name;
  const char *cpu_level;
  int64_t kernel_count;
  const ExportedKernel *kernels;
};

Kernel read_kernel(const char *name, const ExportedKernel &exported) {
  const int64_t *next = exported.numbers;
  auto number = [&] { return static_cast<int>(*next++); };
  auto list = [&](auto read) {
    std::vector<decltype(read())> items;
    for (int count = number(); count--;) items.push_back(read());
    return items;
  };
  auto tensor = [&] {
    int dtype = number(), rank = number(), placement = number();
    TensorSpec spec{dtype, rank, placement == kStrided, list(number)};
    spec.is_late = placement == kLate;
    return spec;
  };
  Kernel kernel;
  kernel.name = name;
  kernel.tensors = list(tensor);
  kernel.outputs = list(tensor);
  kernel.planned_scalars = list(number);
  kernel.scalar_count = number();
  kernel.workspace_count = number();
  kernel.messages.assign(exported.messages, exported.messages + number());
  kernel.plan = exported.plan;
  kernel.launch = exported.launch;
  return kernel;
}

std::string describe(const opsmith_plan_args &args) {
  std::string text;
  auto add = [&](const char *role, const opsmith_layout *layouts, int count) {
    for (const opsmith_layout *given = layouts; given < layouts + count; ++given) {
      text += std::string("\n  ") + role + opsmith_dtype_name(given->dtype) + ", shape " +
              shape_text(*given) + ", strides in elements " +
              shape_text({0, given->rank, given->strides, nullptr});
    }
  };
  add("a tensor of ", args.tensors, args.tensor_count);
  add("an output of ", args.outputs, args.output_count);
  return text + "\n  " + std::to_string(args.scalar_count) + " scalars";
}

// Gives each call to the first specialisation that takes it.
class Specialisations final : public opsmith_operator {
 public:
  explicit Specialisations(const ExportedOperator &exported)
      : opsmith_operator{OPSMITH_INIT(opsmith_operator), exported.name, nullptr, nullptr} {
    plan = [](opsmith_operator *self, const opsmith_plan_args *args, opsmith_executor **executor,
              opsmith_error *error) {
      return reporting(error, [&] {
        return static_cast<Specialisations *>(self)->choose(*args, executor, error);
      });
    };
    release = [](opsmith_operator *self) { delete static_cast<Specialisations *>(self); };
    if (exported.format > kFormat) {
      refusal_ = "it was exported in format " + std::to_string(exported.format) +
                 ", which needs a newer libopsmith.so";
    } else if (!can_run(exported.cpu_level)) {
      refusal_ =
          std::string("it needs an ") + exported.cpu_level + " CPU, and this is " + cpu_level();
    } else {
      refusal_ = "it was not exported for such arguments, but for";
      for (int64_t k = 0; k < exported.kernel_count; ++k) {
        kernels_.push_back(read_kernel(name, exported.kernels[k]));
        operators_.emplace_back(make_operator(kernels_.back()));
        refusal_ += std::string("\n  ") + exported.kernels[k].signature + ", with " +
                    std::to_string(kernels_.back().scalar_count) + " scalars";
      }
    }
  }

 private:
  opsmith_status choose(const opsmith_plan_args &args, opsmith_executor **found,
                        opsmith_error *error) const {
    for (size_t k = 0; k < kernels_.size(); ++k) {
      if (!accepts(kernels_[k], args)) continue;
      opsmith_status status = operators_[k]->plan(operators_[k].get(), &args, found, error);
      if (status == OPSMITH_CHECK_FAILED && error->check == kRespecialise) continue;
      if (!status) check_outputs(args, found);
      return status;
    }
    throw Refusal(OPSMITH_BAD_ARGUMENT,
                  name + (": " + refusal_) + "\nIt was given" + describe(args));
  }

  void check_outputs(const opsmith_plan_args &args, opsmith_executor **found) const {
    for (int k = 0; k < std::min(args.output_count, (*found)->output_count); ++k) {
      if (same_shape((*found)->outputs[k], args.outputs[k])) continue;
      std::unique_ptr<opsmith_executor, Release> refused(std::exchange(*found, nullptr));
      throw Refusal(OPSMITH_BAD_ARGUMENT, name + (": output " + std::to_string(k)) +
                                              " must have shape " +
                                              shape_text(refused->outputs[k]));
    }
  }

  std::string refusal_;
  std::vector<Kernel> kernels_;
  std::vector<std::unique_ptr<opsmith_operator, Release>> operators_;
};

}  // namespace
}  // namespace opsmith

extern "C" __attribute__((visibility("default"))) opsmith_operator *opsmith_open_exported(
    const void *exported) try {
  return new opsmith::Specialisations(*static_cast<const opsmith::ExportedOperator *>(exported));
} catch (const std::bad_alloc &) {
  return nullptr;
}
