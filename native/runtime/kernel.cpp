// A compiled kernel behind the two-stage interface.
#include "kernel.h"

#include <cstdio>
#include <new>

#include "executor_cache.h"
#include "kernel_run.h"
#include "late.h"
#include "layout.h"
#include "observer.h"
#include "small_vector.h"
#include "status.h"

namespace opsmith {
namespace {

opsmith_status refuse(opsmith_status status, const Kernel &kernel, const char *cause,
                      opsmith_error *error) {
  std::snprintf(error->message, sizeof error->message, "%s: %s", kernel.name.c_str(), cause);
  return status;
}

// Gives a failed check its message, if the kernel has them.
opsmith_status explained(opsmith_status status, const Kernel &kernel, opsmith_error *error) {
  if (status != OPSMITH_CHECK_FAILED) return status;
  if (static_cast<size_t>(error->check) >= kernel.messages.size()) return status;
  std::string text;
  for (const char *next = kernel.messages[error->check].c_str(); *next; ++next) {
    if (*next != '{' || *++next == '{') {
      text += *next;
      continue;
    }
    char kind = *next, *end, number[32];
    opsmith_scalar value = error->values[std::strtol(next + 1, &end, 10)];
    next = end;
    if (kind == 'f') std::snprintf(number, sizeof number, "%.9g", value.real);
    text += kind == 'f'   ? number
            : kind == 'i' ? std::to_string(value.integer)
                          : std::to_string(static_cast<uint64_t>(value.integer));
  }
  return report(status, text.c_str(), error);
}

bool matches(const TensorSpec &spec, const opsmith_layout &given) {
  if (spec.dtype != given.dtype || spec.rank != given.rank) return false;
  if (spec.is_late) return opsmith_is_late(&given);
  for (int axis = 0; axis < given.rank; ++axis) {
    if (given.shape[axis] < 0 || given.shape[axis] > OPSMITH_MAX_SIZE) return false;
  }
  if (!spec.order.empty()) {
    int64_t shape[OPSMITH_MAX_RANK], strides[OPSMITH_MAX_RANK];
    for (int k = 0; k < given.rank; ++k) {
      shape[k] = given.shape[spec.order[k]], strides[k] = given.strides[spec.order[k]];
    }
    return is_contiguous({given.dtype, given.rank, shape, strides});
  }
  auto agree = [](int fixed, int64_t stride) { return fixed == kAnyStride || fixed == stride; };
  return spec.strided ? std::equal(spec.strides.begin(), spec.strides.end(), given.strides, agree)
                      : is_contiguous(given);
}

// Enough for the arguments to be read safely.
bool has_outline(const Kernel &kernel, const opsmith_plan_args &args) {
  auto alike = [](const TensorSpec &spec, const opsmith_layout &given) {
    return spec.dtype == given.dtype && spec.rank == given.rank;
  };
  const auto &tensors = kernel.tensors, &outputs = kernel.outputs;
  if (args.size < sizeof args || args.scalar_count != kernel.scalar_count) return false;
  auto is_strided = [](const TensorSpec &spec) { return spec.strided; };
  // Code that always fails has no outputs.
  bool has_outputs = args.output_count && !outputs.empty()
                         ? std::equal(outputs.begin(), outputs.end(), args.outputs,
                                      args.outputs + args.output_count, alike)
                         : std::none_of(outputs.begin(), outputs.end(), is_strided);
  return has_outputs && std::equal(tensors.begin(), tensors.end(), args.tensors,
                                   args.tensors + args.tensor_count, alike);
}

class KernelExecutor final : public SharedExecutor {
 public:
  explicit KernelExecutor(std::shared_ptr<const Kernel> kernel) : kernel_(std::move(kernel)) {
    launch = [](opsmith_executor *self, const opsmith_launch_args *args, opsmith_error *error) {
      auto &executor = *static_cast<KernelExecutor *>(self);
      if (Observer *watching = observer()) return executor.show(*watching, in_full(*args), error);
      return executor.run(&Kernel::launch, in_full(*args), error);
    };
    if (!kernel_->finish) return;
    finish = [](opsmith_executor *self, const opsmith_launch_args *args, opsmith_error *error) {
      return static_cast<KernelExecutor *>(self)->run(&Kernel::finish, in_full(*args), error);
    };
  }

  opsmith_status plan(const int64_t *layout, size_t length, const opsmith_plan_args &args,
                      opsmith_error *error) {
    layout_.assign(layout, layout + length);
    std::vector<int64_t> parameters = layout_;
    for (int k = 0; k < args.scalar_count; ++k) parameters.push_back(args.scalars[k].integer);
    size_t axes = 0;
    for (const TensorSpec &output : kernel_->outputs) axes += output.rank;
    sizes_.resize(axes, -1);
    strides_.resize(axes);
    std::vector<int64_t> bytes(kernel_->outputs.size() + kernel_->workspace_count, 0);
    KernelRun run(args.checkpoint, error);
    run.code = kernel_->code.get();
    if (kernel_->plan(&run, parameters.data(), sizes_.data(), bytes.data())) {
      return explained(run.status(), *kernel_, error);
    }
    if (!outputs_hold(bytes)) {
      return refuse(OPSMITH_BAD_ARGUMENT, *kernel_, "one of its checks fails for these arguments",
                    error);
    }
    describe_outputs(args);
    output_bytes_.assign(bytes.begin(), bytes.begin() + output_count);
    for (size_t k = output_count; k < bytes.size(); ++k) {
      offsets_.push_back(workspace_size);
      if ((workspace_size += (bytes[k] + OPSMITH_ALIGNMENT - 1) & -OPSMITH_ALIGNMENT) >> 62) {
        return refuse(OPSMITH_NO_MEMORY, *kernel_, "the workspace is too large", error);
      }
    }
    return OPSMITH_OK;
  }

 private:
  // A check whose message needs data fails only in launch. Plan carries on past it, and may then
  // give shapes too small for what launch writes before it gets there.
  bool outputs_hold(const std::vector<int64_t> &bytes) const {
    const int64_t *size = sizes_.data();
    for (size_t k = 0; k < kernel_->outputs.size(); ++k) {
      if (kernel_->outputs[k].is_late) {
        size += kernel_->outputs[k].rank;
        continue;
      }
      int64_t total = opsmith_dtype_size(kernel_->outputs[k].dtype);
      for (int axis = 0; axis < kernel_->outputs[k].rank; ++axis, ++size) {
        if (*size < 0 || __builtin_mul_overflow(total, *size, &total)) return false;
      }
      if (total != bytes[k]) return false;
    }
    return true;
  }

  void describe_outputs(const opsmith_plan_args &args) {
    int64_t *shape = sizes_.data(), *strides = strides_.data();
    for (const TensorSpec &output : kernel_->outputs) {
      for (int64_t position = output.rank, stride = 1; position--;) {
        int axis = output.order.empty() ? position : output.order[position];
        strides[axis] = output.strided ? args.outputs[layouts_.size()].strides[axis] : stride;
        shape[axis] = std::max<int64_t>(shape[axis], OPSMITH_LATE_SIZE);
        stride *= std::max<int64_t>(shape[axis], 0);
      }
      layouts_.push_back({output.dtype, output.rank, shape, strides});
      shape += output.rank;
      strides += output.rank;
    }
    outputs = layouts_.data();
    output_count = static_cast<int32_t>(layouts_.size());
    is_late_ = has_late_output(*this);
  }

  const char *fault_in(const opsmith_launch_args &args) const {
    const Kernel &kernel = *kernel_;
    if (args.size < kFirstLaunchArgsBytes || (args.stream != nullptr) != kernel.is_for_device) {
      return "the launch's arguments are not valid";
    }
    if ((kernel.scalar_count && !args.scalars) || (workspace_size && !args.workspace) ||
        (!kernel.tensors.empty() && !args.tensors) || (output_count && !args.outputs)) {
      return "the launch lacks its tensors, outputs, scalars or workspace";
    }
    if (is_late_ && !args.allocator.function) {
      return "the size of a result depends on data, so the launch needs an allocator";
    }
    return nullptr;
  }

  [[gnu::cold, gnu::noinline]] opsmith_status show(Observer &watching, opsmith_launch_args args,
                                                   opsmith_error *error) const {
    const Kernel &kernel = *kernel_;
    auto launch_on = [&](void *stream) {
      opsmith_launch_args own = args;
      own.stream = stream;
      return run(&Kernel::launch, own, error);
    };
    if (fault_in(args)) return run(&Kernel::launch, args, error);
    RepeatedOutputs late(args.allocator);
    args.allocator = allocator_of(late);
    return reporting(error, [&] {
      auto kind = kernel.code ? ObservedLaunch::kPython : ObservedLaunch::kExported;
      const void *code = kernel.code ? kernel.code.get() : reinterpret_cast<void *>(kernel.launch);
      int count = kernel.tensors.size();
      ObservedLaunch seen{kernel.name.c_str(), kind,           code, {},    {},       count,
                          kernel.scalar_count, workspace_size, args, error, launch_on};
      const int64_t *shape = layout_.data();
      for (int k = 0; k < count; shape += 2 * kernel.tensors[k++].rank) {
        const TensorSpec &spec = kernel.tensors[k];
        seen.views.push_back({{spec.dtype, spec.rank, shape, shape + spec.rank},
                              static_cast<char *>(args.tensors[k])});
        seen.is_written.push_back(spec.access);
      }
      for (int k = 0; k < output_count; ++k) {
        void *data = kernel.outputs[k].is_late ? nullptr : args.outputs[k];
        seen.views.push_back({outputs[k], static_cast<char *>(data)});
        seen.is_written.push_back(true);
      }
      return watching.launch(seen);
    });
  }

  opsmith_status run(LaunchFunction Kernel::*stage, const opsmith_launch_args &args,
                     opsmith_error *error) const try {
    const Kernel &kernel = *kernel_;
    if (auto fault = fault_in(args)) return refuse(OPSMITH_BAD_ARGUMENT, kernel, fault, error);
    SmallVector<int64_t, 64> parameters;
    for (int64_t word : layout_) parameters.push_back(word);
    for (int k = 0; k < kernel.scalar_count; ++k) parameters.push_back(args.scalars[k].integer);
    for (int64_t bytes : output_bytes_) parameters.push_back(bytes);
    SmallVector<void *, 16> buffers;
    for (size_t k = 0; k < kernel.tensors.size(); ++k) buffers.push_back(args.tensors[k]);
    for (int k = 0; k < output_count; ++k) buffers.push_back(args.outputs[k]);
    for (int64_t offset : offsets_) buffers.push_back(static_cast<char *>(args.workspace) + offset);
    KernelRun run(args.checkpoint, error);
    run.code = kernel.code.get();
    run.stream = args.stream;
    run.outputs = outputs;
    run.allocator = args.allocator;
    (kernel.*stage)(&run, parameters.data(), buffers.data());
    return explained(run.status(), kernel, error);
  } catch (const Refusal &refusal) {
    return refuse(refusal.status, *kernel_, refusal.what(), error);
  } catch (const std::bad_alloc &) {
    return refuse(OPSMITH_NO_MEMORY, *kernel_, "out of memory", error);
  }

  std::shared_ptr<const Kernel> kernel_;
  std::vector<int64_t> layout_, sizes_, strides_, output_bytes_, offsets_;
  std::vector<opsmith_layout> layouts_;
  bool is_late_ = false;
};

class KernelOperator final : public opsmith_operator {
 public:
  explicit KernelOperator(Kernel kernel)
      : opsmith_operator{OPSMITH_INIT(opsmith_operator), nullptr, nullptr, nullptr},
        kernel_(std::make_shared<const Kernel>(std::move(kernel))) {
    name = kernel_->name.c_str();
    plan = [](opsmith_operator *self, const opsmith_plan_args *args, opsmith_executor **executor,
              opsmith_error *error) {
      return static_cast<KernelOperator *>(self)->find_executor(*args, executor, error);
    };
    release = [](opsmith_operator *self) { delete static_cast<KernelOperator *>(self); };
  }

 private:
  opsmith_status refuse_arguments(opsmith_error *error) const {
    return refuse(OPSMITH_BAD_ARGUMENT, *kernel_, "it was compiled for other arguments", error);
  }

  opsmith_status find_executor(const opsmith_plan_args &args, opsmith_executor **found,
                               opsmith_error *error) try {
    if (!has_outline(*kernel_, args)) return refuse_arguments(error);
    SmallVector<int64_t, 64> key;
    for (const auto *tensor = args.tensors; tensor < args.tensors + args.tensor_count; ++tensor) {
      for (int axis = 0; axis < tensor->rank; ++axis) key.push_back(tensor->shape[axis]);
      for (int axis = 0; axis < tensor->rank; ++axis) key.push_back(tensor->strides[axis]);
    }
    for (size_t k = 0; k < kernel_->outputs.size(); ++k) {
      const TensorSpec &output = kernel_->outputs[k];
      if (args.output_count && !matches(output, args.outputs[k])) return refuse_arguments(error);
      for (int axis = 0; output.strided && axis < output.rank; ++axis) {
        key.push_back(args.outputs[k].strides[axis]);
      }
    }
    size_t layout_length = key.size();
    for (int position : kernel_->planned_scalars) key.push_back(args.scalars[position].integer);
    if ((*found = cache_.find(key))) return OPSMITH_OK;

    if (!accepts(*kernel_, args)) return refuse_arguments(error);
    auto executor = std::make_unique<KernelExecutor>(kernel_);
    if (auto status = executor->plan(key.data(), layout_length, args, error)) return status;
    cache_.insert(key, executor.get());
    *found = executor.release();
    return OPSMITH_OK;
  } catch (const std::bad_alloc &) {
    return refuse(OPSMITH_NO_MEMORY, *kernel_, "out of memory", error);
  }

  std::shared_ptr<const Kernel> kernel_;
  ExecutorCache cache_{kExecutorsPerKernel};
};

}  // namespace

bool accepts(const Kernel &kernel, const opsmith_plan_args &args) {
  return has_outline(kernel, args) &&
         std::equal(kernel.tensors.begin(), kernel.tensors.end(), args.tensors, matches) &&
         (!args.output_count ||
          std::equal(kernel.outputs.begin(), kernel.outputs.end(), args.outputs, matches));
}

opsmith_operator *make_operator(Kernel kernel) { return new KernelOperator(std::move(kernel)); }

}  // namespace opsmith
