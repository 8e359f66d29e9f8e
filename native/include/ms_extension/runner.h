// PyboostRunner and AclnnOpRunner.
#pragma once

#include <memory>

#include "binding.h"
#include "tensor.h"

namespace ms::pynative {

// Make it with std::make_shared: it must outlive the operator's function.
class PyboostRunner : public std::enable_shared_from_this<PyboostRunner> {
 public:
  // The signatures are MindSpore's, so that a subclass hides and overrides the same members.
  explicit PyboostRunner(const std::string &op_name) : op_name_(op_name) {}
  [[gnu::noinline]] virtual ~PyboostRunner() {}

  // The name is for MindSpore's profiler.
  template <int OutputCount, class Function, class... Arguments>
  static pybind11::object Call(const std::string &, Function function, Arguments &&...arguments) {
    return Call<OutputCount>(function, arguments...);
  }

  template <int OutputCount, class Function, class... Arguments,
            class = std::enable_if_t<!std::is_convertible_v<Function, std::string>>>
  static pybind11::object Call(Function function, Arguments &&...arguments) {
    pybind11::object results = opsmith::detail::results_of(function, arguments...);
    if (OutputCount == 0) return {};
    size_t count = results.is_single ? 1 : results.many.size();
    if (count != OutputCount) {
      opsmith::detail::fail(OPSMITH_FAILED, "it declares %d outputs, but returns %zu", OutputCount,
                            count);
    }
    if (OutputCount == 1 && results.is_tuple) return results.many[0];
    return results;
  }

  [[gnu::noinline]] void Run(const std::vector<Tensor> &inputs,
                             const std::vector<Tensor> &outputs) {
    if (has_run_)
      opsmith::detail::fail(OPSMITH_FAILED, "a runner runs once; make another for the next step");
    has_run_ = true;
    inputs_ = inputs;
    outputs_ = outputs;
    AddStep();
  }

  virtual size_t CalcWorkspace() { return 0; }
  virtual void ProcessWithWorkspace() {}
  virtual void LaunchKernel() = 0;

  const std::string &op_name() const { return op_name_; }
  const std::vector<Tensor> &inputs() const { return inputs_; }
  const std::vector<Tensor> &outputs() const { return outputs_; }
  uint32_t stream_id() const { return 0; }
  void *stream() const { return context_.stream; }
  void *workspace_ptr() const { return context_.workspace; }

 private:
  friend class AclnnOpRunner;

  // Sources for MindSpore list no outputs when they update an input.
  opsmith::detail::Uses uses() const {
    using opsmith::detail::Tensors;
    return {Tensors{inputs_}, Tensors{outputs_}, OPSMITH_MAY_WRITE};
  }

  virtual void AddStep() {
    std::shared_ptr<PyboostRunner> self = weak_from_this().lock();
    if (!self) opsmith::detail::fail(OPSMITH_FAILED, "make the runner with std::make_shared");
    size_t workspace_size = CalcWorkspace();
    auto step = [self = std::move(self)](const opsmith::LaunchContext &context) {
      self->context_ = context;
      self->ProcessWithWorkspace();
      self->LaunchKernel();
    };
    uses().add_step(new auto(std::move(step)), workspace_size);
  }

  std::string op_name_;
  std::vector<Tensor> inputs_, outputs_;
  opsmith::LaunchContext context_{};
  bool has_run_ = false;
};

using AclnnLaunchFunc = opsmith::detail::AclnnCall;

class AclnnOpRunner : public PyboostRunner {
 public:
  using PyboostRunner::PyboostRunner;

  void SetLaunchFunc(const AclnnLaunchFunc &function) { call_ = function; }

 private:
  void LaunchKernel() final {}  // the runtime makes the two calls

  void AddStep() final {
    if (!call_.name) opsmith::detail::fail(OPSMITH_FAILED, "call SetLaunchFunc before Run");
    uses().add_step(call_);
  }

  AclnnLaunchFunc call_;
};

}  // namespace ms::pynative

namespace ms::detail {

template <int OutputCount, class Result, class... Parameters>
auto caller(Result (*function)(Parameters...)) {
  return [function](Parameters... arguments) {
    return pynative::PyboostRunner::Call<OutputCount>(function, arguments...);
  };
}

}  // namespace ms::detail

// MindSpore pairs an array with a hint for its own cache.
template <>
struct opsmith::detail::Codec<std::pair<ShapeVector, bool>> {
  static constexpr char letter = '[';
  template <class Pair>
  static void write(Writer &writer, const Pair &hinted) {
    Codec<typename Pair::first_type>::write(writer, hinted.first);
  }
};

#define PYBOOST_CALLER(output_count, ...) ::ms::detail::caller<output_count>(__VA_ARGS__)
#define LAUNCH_ACLNN_FUNC(name, ...) ::ms::pynative::AclnnLaunchFunc(#name, __VA_ARGS__)
