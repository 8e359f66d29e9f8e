#include "graph.h"

#include <chrono>
#include <cstring>

#include "runtime/executor_cache.h"
#include "runtime/kernel.h"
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

class GraphExecutor final : public SharedExecutor {
 public:
  explicit GraphExecutor(std::shared_ptr<const Graph> graph) : graph_(std::move(graph)) {
    launch = [](opsmith_executor *self, const opsmith_launch_args *args, opsmith_error *error) {
      return reporting(error,
                       [&] { return static_cast<GraphExecutor *>(self)->run(*args, error); });
    };
  }

  opsmith_status plan(const opsmith_plan_args &args, opsmith_error *error) {
    const Graph &graph = *graph_;
    symbols_.assign(graph.symbol_count, -1);
    layouts_.resize(graph.tensors.size());
    results_.resize(graph.output_count);
    reservations.resize(graph.tensors.size() + graph.steps.size());
    if (!take_inputs(args)) return error->check = kRespecialise, OPSMITH_CHECK_FAILED;
    std::vector<std::vector<int64_t>> strides;  // of the constants
    for (size_t k = 0; k < graph.tensors.size(); ++k) {
      const auto &[home, position, dtype, sizes, constant] = graph.tensors[k];
      if (home != GraphTensor::kConstant) continue;
      int64_t *own = strides.emplace_back(sizes.size()).data();
      fill_contiguous_strides(sizes.size(), sizes.data(), own);
      layouts_[k] = {dtype, static_cast<int32_t>(sizes.size()), sizes.data(), own};
    }
    Pacer pacer(args.checkpoint);
    for (const GraphStep &step : graph.steps) {
      if (auto status = plan_step(step, args.scalars, pacer.checkpoint(), error)) return status;
    }
    layouts_.clear();
    workspace_size = place(reservations, graph.steps.size());
    outputs = results_.data();
    output_count = graph.output_count;
    return OPSMITH_OK;
  }

  std::vector<Reservation> reservations;

 private:
  using Scalars = SmallVector<opsmith_scalar, 32>;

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
    int now = planned_.size();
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
    planned_.emplace_back(executor);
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
      const GraphTensor &tensor = graph_->tensors[number];
      if (tensor.home == GraphTensor::kOutput) {
        results_[tensor.position] = layout;
      } else {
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

  void *address(int number, const opsmith_launch_args &args) const {
    const GraphTensor &tensor = graph_->tensors[number];
    switch (tensor.home) {
      case GraphTensor::kInput:
        return args.tensors[tensor.position];
      case GraphTensor::kOutput:
        return args.outputs[tensor.position];
      case GraphTensor::kConstant:
        return tensor.constant.get();
      default:
        return in_workspace(number, args);
    }
  }

  void *in_workspace(size_t number, const opsmith_launch_args &args) const {
    return static_cast<char *>(args.workspace) + reservations[number].offset;
  }

  opsmith_status run(const opsmith_launch_args &args, opsmith_error *error) const {
    Pacer pacer(args.checkpoint);
    for (size_t now = 0; now < planned_.size(); ++now) {
      const GraphStep &step = graph_->steps[now];
      SmallVector<void *, 32> addresses;
      for (int k : step.inputs) addresses.push_back(address(k, args));
      for (int k : step.outputs) addresses.push_back(k < 0 ? nullptr : address(k, args));
      Scalars scalars;
      gather(step, args.scalars, scalars);
      opsmith_launch_args own{OPSMITH_INIT(opsmith_launch_args),
                              addresses.data(),
                              addresses.data() + step.inputs.size(),
                              scalars.data(),
                              in_workspace(graph_->tensors.size() + now, args),
                              args.stream,
                              pacer.checkpoint()};
      opsmith_executor *executor = planned_[now].get();
      opsmith_status status = executor->launch(executor, &own, error);
      // Later steps must not start from what a failed one left, and will reuse its workspace.
      if (!status && executor->finish) status = executor->finish(executor, &own, error);
      if (status) return blame(step, status, error);
    }
    return OPSMITH_OK;
  }

  std::shared_ptr<const Graph> graph_;
  std::vector<std::unique_ptr<opsmith_executor, Release>> planned_;
  std::vector<int64_t> symbols_;
  std::vector<opsmith_layout> layouts_;  // of every tensor, while it plans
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
  return static_cast<const GraphExecutor &>(executor).reservations;
}

}  // namespace opsmith
