#include "graph.h"

#include <chrono>
#include <cstring>
#include <optional>

#include "runtime/device.h"
#include "runtime/executor_cache.h"
#include "runtime/kernel.h"
#include "runtime/late.h"
#include "runtime/layout.h"
#include "runtime/small_vector.h"
#include "runtime/status.h"

namespace opsmith {
namespace {

// Each step would call the checkpoint as soon as it proves long, so this keeps the pace for all.
class Pacer {
 public:
  explicit Pacer(opsmith_checkpoint outer) : outer_(outer) {}

  opsmith_checkpoint checkpoint() { return {outer_.function ? call : nullptr, this}; }

 private:
  static int call(void *data) {
    auto &self = *static_cast<Pacer *>(data);
    auto now = std::chrono::steady_clock::now();
    if (now < self.next_) return 0;
    self.next_ = now + std::chrono::milliseconds(100);
    return self.outer_.function(self.outer_.data);
  }

  opsmith_checkpoint outer_;
  std::chrono::steady_clock::time_point next_;
};

opsmith_status blame(const GraphStep &step, opsmith_status status, opsmith_error *error) {
  if (status == OPSMITH_CHECK_FAILED) {
    error->check += step.first_check;
  } else {
    size_t length = std::strlen(error->message);
    std::snprintf(error->message + length, sizeof error->message - length, "\n%s",
                  step.origin.c_str());
  }
  return status;
}

// A layout that owns its sizes.
struct Layout {
  Layout() = default;
  Layout(const opsmith_layout &given)
      : dtype(given.dtype),
        shape(given.shape, given.shape + given.rank),
        strides(given.strides, given.strides + given.rank) {}
  Layout(int32_t dtype, std::vector<int64_t> sizes) : dtype(dtype), shape(sizes), strides(sizes) {
    if (std::count(sizes.begin(), sizes.end(), OPSMITH_LATE_SIZE)) return;
    fill_contiguous_strides(shape.size(), shape.data(), strides.data());
  }

  operator opsmith_layout() const {
    return {dtype, static_cast<int32_t>(shape.size()), shape.data(), strides.data()};
  }

  int32_t dtype = 0;
  std::vector<int64_t> shape, strides;
};

// The memory of one launch, beyond what its caller gave.
struct Run {
  const opsmith_launch_args &args;
  const opsmith_layout *outputs;  // as the caller was told
  Pacer pacer{args.checkpoint};
  std::vector<void *> addresses = {};  // of each tensor, if the graph has several stretches
  std::vector<Block> blocks = {};

  ~Run() {
    if (blocks.empty()) return;
    BlankError ignored;  // Whoever waits for the stream is told.
    reporting(&ignored, [&] { return blocks[0].device().synchronise(args.stream), OPSMITH_OK; });
  }

  void *allocate(size_t bytes) { return blocks.emplace_back(Device::current(), bytes).data(); }
};

// The steps that can be planned together: up to the end, or to one that has a late output.
class Stretch {
 public:
  explicit Stretch(std::shared_ptr<const Graph> graph)
      : graph_(std::move(graph)),
        symbols_(graph_->symbol_count, -1),
        layouts_(graph_->tensors.size()) {}

  opsmith_status plan_first(const opsmith_plan_args &args, opsmith_error *error) {
    if (!take_inputs(args)) return error->check = kRespecialise, OPSMITH_CHECK_FAILED;
    for (size_t k = 0; k < layouts_.size(); ++k) {
      const GraphTensor &tensor = graph_->tensors[k];
      if (tensor.home == GraphTensor::kConstant) layouts_[k] = {tensor.dtype, tensor.sizes};
    }
    Pacer pacer(args.checkpoint);
    return plan(args.scalars, pacer.checkpoint(), error);
  }

  // With late sizes where they are not known yet.
  std::vector<Layout> outputs() const {
    std::vector<Layout> found(graph_->output_count);
    for (const GraphTensor &tensor : graph_->tensors) {
      if (tensor.home != GraphTensor::kOutput) continue;
      std::vector<int64_t> sizes = tensor.sizes;
      for (int64_t &size : sizes) size = size < 0 ? symbols_[~size] : size;
      found[tensor.position] = {tensor.dtype, sizes};
    }
    return found;
  }

  opsmith_status launch(Run &run, opsmith_error *error) const {
    if (!is_late_) return launch_steps(run, run.args.workspace, nullptr, error);
    run.addresses.resize(layouts_.size());
    Stretch next = *this;
    for (void *workspace = run.args.workspace;; workspace = run.allocate(next.workspace_size)) {
      if (auto status = next.launch_steps(run, workspace, &next, error)) return status;
      if ((next.first_ += next.planned_.size()) == graph_->steps.size()) return OPSMITH_OK;
      if (auto status = next.plan(run.args.scalars, run.pacer.checkpoint(), error)) return status;
    }
  }

  std::vector<Reservation> reservations;
  uint64_t workspace_size = 0;

 private:
  using Scalars = SmallVector<opsmith_scalar, 32>;

  opsmith_status plan(const opsmith_scalar *given, opsmith_checkpoint checkpoint,
                      opsmith_error *error) {
    const std::vector<GraphStep> &steps = graph_->steps;
    reservations.assign(layouts_.size() + steps.size(), {});
    planned_.clear();
    is_late_ = false;
    size_t next = first_;
    while (next < steps.size() && !is_late_) {
      if (auto status = plan_step(steps[next++], given, checkpoint, error)) return status;
    }
    for (; next < steps.size(); ++next) {
      for (int k : steps[next].inputs) reservations[k].last = steps.size() - 1;
    }
    workspace_size = place(reservations, steps.size());
    return OPSMITH_OK;
  }

  bool take_inputs(const opsmith_plan_args &args) {
    for (auto [position, word] : graph_->fixed_scalars) {
      if (args.scalars[position].integer != word) return false;
    }
    for (int k = 0; k < args.tensor_count; ++k) {
      if (!bind(k, args.tensors[k])) return false;
    }
    return true;
  }

  // A symbol takes its value from the first tensor that has it.
  bool bind(int number, const opsmith_layout &layout) {
    const GraphTensor &tensor = graph_->tensors[number];
    layouts_[number] = layout;
    auto agree = [&](int64_t wanted, int64_t size) {
      if (size == OPSMITH_LATE_SIZE) return true;
      if (wanted < 0 && symbols_[~wanted] < 0) symbols_[~wanted] = size;
      return size == (wanted < 0 ? symbols_[~wanted] : wanted);
    };
    return layout.dtype == tensor.dtype &&
           std::equal(tensor.sizes.begin(), tensor.sizes.end(), layout.shape,
                      layout.shape + layout.rank, agree);
  }

  void gather(const GraphStep &step, const opsmith_scalar *given, Scalars &scalars) const {
    for (auto [kind, value] : step.scalars) {
      opsmith_scalar &scalar = scalars.emplace_back();
      scalar.integer = kind == GraphScalar::kWord     ? value
                       : kind == GraphScalar::kSymbol ? symbols_[value]
                                                      : given[value].integer;
      if (kind == GraphScalar::kInputAsReal) scalar.real = scalar.integer;
    }
  }

  opsmith_status plan_step(const GraphStep &step, const opsmith_scalar *given,
                           opsmith_checkpoint checkpoint, opsmith_error *error) {
    int now = first_ + planned_.size();
    SmallVector<opsmith_layout, 16> inputs;
    for (int k : step.inputs) {
      inputs.push_back(layouts_[k]);
      reservations[k].last = now;
    }
    Scalars scalars;
    gather(step, given, scalars);
    opsmith_plan_args args{OPSMITH_INIT(opsmith_plan_args),
                           static_cast<int32_t>(inputs.size()),
                           static_cast<int32_t>(scalars.size()),
                           inputs.data(),
                           scalars.data(),
                           0,
                           nullptr,
                           checkpoint};
    opsmith_executor *executor;
    if (auto status = step.op->plan(step.op, &args, &executor, error)) {
      return blame(step, status, error);
    }
    planned_.emplace_back(executor, Release());
    if (!acts_as_expected(step, *executor)) {
      const char *cause = "at these sizes it has other results, or updates other tensors";
      return blame(step, report(OPSMITH_BAD_ARGUMENT, cause, error), error);
    }
    reservations[graph_->tensors.size() + now] = {executor->workspace_size, now, now};
    for (int k = 0; k < executor->output_count; ++k) {
      const opsmith_layout &layout = executor->outputs[k];
      int number = step.outputs[k];
      if (number < 0) continue;
      if (!bind(number, layout)) return other_type(number, layout, error);
      if (opsmith_is_late(&layout)) {
        is_late_ = true;
      } else if (graph_->tensors[number].home == GraphTensor::kTemporary) {
        reservations[number] = {static_cast<uint64_t>(byte_count(layout)), now, now};
      }
    }
    return OPSMITH_OK;
  }

  static bool acts_as_expected(const GraphStep &step, const opsmith_executor &executor) {
    if (executor.output_count != static_cast<int32_t>(step.outputs.size())) return false;
    for (size_t k = 0; executor.access && k < step.inputs.size(); ++k) {
      if (executor.access[k] && !step.writes[k]) return false;
    }
    for (size_t k = 0; k < step.outputs.size(); ++k) {
      if (step.outputs[k] < 0 && !(executor.same_as && executor.same_as[k] >= 0)) return false;
    }
    return true;
  }

  static opsmith_status other_type(int number, const opsmith_layout &layout, opsmith_error *error) {
    error->check = kOtherType;
    error->value_count = 2 + layout.rank;
    error->values[0].integer = number;
    error->values[1].integer = layout.dtype;
    for (int axis = 0; axis < layout.rank; ++axis) error->values[2 + axis] = {layout.shape[axis]};
    return report(OPSMITH_CHECK_FAILED, "a node gives another type than was declared", error);
  }

  // Of a tensor whose layout is known.
  void *address(int number, Run &run, void *workspace) const {
    const GraphTensor &tensor = graph_->tensors[number];
    switch (tensor.home) {
      case GraphTensor::kInput:
        return run.args.tensors[tensor.position];
      case GraphTensor::kConstant:
        return tensor.constant.get();
      case GraphTensor::kOutput: {
        const opsmith_layout &told = run.outputs[tensor.position];
        if (!opsmith_is_late(&told)) return run.args.outputs[tensor.position];
        return late_output(run.args.allocator, tensor.position, told,
                           layouts_[number].shape.data());
      }
      default:
        if (!workspace) return run.allocate(byte_count(layouts_[number]));
        return static_cast<char *>(workspace) + reservations[number].offset;
    }
  }

  // `learner` is this stretch again, if there are several, and is told of the late layouts.
  opsmith_status launch_steps(Run &run, void *workspace, Stretch *learner,
                              opsmith_error *error) const {
    auto place = [&](int k, void *within) {
      if (!learner) return address(k, run, within);
      return run.addresses[k] ? run.addresses[k] : run.addresses[k] = address(k, run, within);
    };
    void *base = workspace ? workspace : &run;  // It may be empty.
    for (size_t now = first_; now < first_ + planned_.size(); ++now) {
      const GraphStep &step = graph_->steps[now];
      opsmith_executor *executor = planned_[now - first_].get();
      SmallVector<void *, 32> addresses;
      for (int k : step.inputs) addresses.push_back(place(k, base));
      for (size_t k = 0; k < step.outputs.size(); ++k) {
        bool is_given =
            step.outputs[k] >= 0 && !(learner && opsmith_is_late(executor->outputs + k));
        addresses.push_back(is_given ? place(step.outputs[k], base) : nullptr);
      }
      std::optional<int> of_other_type;
      auto allocate = [&](int position, const opsmith_layout &layout) {
        int number = step.outputs[position];
        if (!learner->bind(number, layout)) {
          of_other_type = number;
          throw std::domain_error("another type");
        }
        run.addresses[number] = nullptr;
        return place(number, nullptr);
      };
      Scalars scalars;
      gather(step, run.args.scalars, scalars);
      opsmith_launch_args own{
          OPSMITH_INIT(opsmith_launch_args),
          addresses.data(),
          addresses.data() + step.inputs.size(),
          scalars.data(),
          static_cast<char *>(base) + reservations[layouts_.size() + now].offset,
          run.args.stream,
          run.pacer.checkpoint(),
          allocator_of(allocate)};
      opsmith_status status = executor->launch(executor, &own, error);
      if (of_other_type) return other_type(*of_other_type, layouts_[*of_other_type], error);
      // Later steps must not start from what a failed one left, and will reuse its workspace.
      if (!status && executor->finish) status = executor->finish(executor, &own, error);
      if (status) return blame(step, status, error);
    }
    return OPSMITH_OK;
  }

  std::shared_ptr<const Graph> graph_;
  size_t first_ = 0;
  bool is_late_ = false;
  std::vector<std::shared_ptr<opsmith_executor>> planned_;
  std::vector<int64_t> symbols_;
  std::vector<Layout> layouts_;  // of every tensor
};

class GraphExecutor final : public SharedExecutor {
 public:
  explicit GraphExecutor(std::shared_ptr<const Graph> graph) : first(std::move(graph)) {
    launch = [](opsmith_executor *self, const opsmith_launch_args *given, opsmith_error *error) {
      return reporting(error, [&] {
        opsmith_launch_args args = in_full(*given);
        Run run{args, self->outputs};
        return static_cast<GraphExecutor *>(self)->first.launch(run, error);
      });
    };
  }

  opsmith_status plan(const opsmith_plan_args &args, opsmith_error *error) {
    if (auto status = first.plan_first(args, error)) return status;
    owned_ = first.outputs();
    results_.assign(owned_.begin(), owned_.end());
    workspace_size = first.workspace_size;
    outputs = results_.data();
    output_count = results_.size();
    return OPSMITH_OK;
  }

  Stretch first;

 private:
  std::vector<Layout> owned_;
  std::vector<opsmith_layout> results_;
};

class GraphOperator final : public opsmith_operator {
 public:
  explicit GraphOperator(Graph graph)
      : opsmith_operator{OPSMITH_INIT(opsmith_operator), nullptr, nullptr, nullptr},
        graph_(std::make_shared<const Graph>(std::move(graph))) {
    name = graph_->name.c_str();
    for (const GraphStep &step : graph_->steps) shares_executors_ &= !step.is_foreign;
    plan = [](opsmith_operator *self, const opsmith_plan_args *args, opsmith_executor **executor,
              opsmith_error *error) {
      return reporting(error, [&] {
        return static_cast<GraphOperator *>(self)->find_executor(*args, executor, error);
      });
    };
    release = [](opsmith_operator *self) { delete static_cast<GraphOperator *>(self); };
  }

 private:
  opsmith_status find_executor(const opsmith_plan_args &args, opsmith_executor **found,
                               opsmith_error *error) {
    if (args.tensor_count != graph_->input_count || args.scalar_count != graph_->scalar_count ||
        !std::all_of(args.outputs, args.outputs + args.output_count, is_contiguous)) {
      return report(OPSMITH_BAD_ARGUMENT, "it was compiled for other arguments", error);
    }
    SmallVector<int64_t, 64> key;
    for (const auto *tensor = args.tensors; tensor < args.tensors + args.tensor_count; ++tensor) {
      key.push_back(tensor->dtype | tensor->rank << 8);
      for (int axis = 0; axis < tensor->rank; ++axis) key.push_back(tensor->shape[axis]);
      for (int axis = 0; axis < tensor->rank; ++axis) key.push_back(tensor->strides[axis]);
    }
    for (int k = 0; k < args.scalar_count; ++k) key.push_back(args.scalars[k].integer);
    if (shares_executors_ && (*found = cache_.find(key))) return OPSMITH_OK;
    auto executor = std::make_unique<GraphExecutor>(graph_);
    if (auto status = executor->plan(args, error)) return status;
    if (shares_executors_) cache_.insert(key, executor.get());
    *found = executor.release();
    return OPSMITH_OK;
  }

  std::shared_ptr<const Graph> graph_;
  bool shares_executors_ = true;  // a foreign executor serves one launch
  ExecutorCache cache_{kExecutorsPerKernel};
};

}  // namespace

opsmith_operator *make_graph_operator(Graph graph) { return new GraphOperator(std::move(graph)); }

const std::vector<Reservation> &reservations_of(const opsmith_executor &executor) {
  return static_cast<const GraphExecutor &>(executor).first.reservations;
}

}  // namespace opsmith
