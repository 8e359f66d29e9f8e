// Runners, which turn launch functions and aclnn operators into steps of the call.
#pragma once

#include <atomic>
#include <exception>

#include "codec.h"

namespace opsmith {
inline namespace api {

// What a launch function may take as its parameter.
struct LaunchContext {
  void *workspace;  // aligned to 64 bytes; null if none was asked for
  void *stream;     // the aclrtStream on Ascend, and null on the CPU
};

namespace detail {

// An aclnn operator with its arguments.
struct AclnnCall {
  AclnnCall() = default;
  template <class... Arguments>
  explicit AclnnCall(std::string_view name, const Arguments &...arguments) : name(name) {
    writer.words.reserve(4 * sizeof...(arguments));
    writer.tensors.reserve(sizeof...(arguments));
    (write(writer, arguments), ...);
  }

  std::string name;
  Writer writer;
};

class Uses {
 public:
  template <class Tensors>
  Uses(const Tensors &inputs, const Tensors &outputs, size_t spare = 0) {
    list_.reserve(inputs.size() + outputs.size() + spare);
    for (const Tensor &output : outputs) add(output, OPSMITH_WRITES);
    // With no outputs, it can only be there to update an input.
    opsmith_access access = list_.empty() ? OPSMITH_MAY_WRITE : OPSMITH_READS;
    for (const Tensor &input : inputs) add(input, access);
  }

  bool has_outputs() const { return !list_.empty() && list_[0].access == OPSMITH_WRITES; }

  // Takes over `closure`, which has a call operator for a LaunchContext.
  template <class Closure>
  void add_step(Closure *closure, size_t workspace_size) const {
    auto launch = [](void *self, void *workspace, void *stream, opsmith_error *error) {
      try {
        (*static_cast<Closure *>(self))(LaunchContext{workspace, stream});
        return OPSMITH_OK;
      } catch (...) {
        return report_exception(error);
      }
    };
    auto release = [](void *self) { delete static_cast<Closure *>(self); };
    opsmith_step step{OPSMITH_INIT(opsmith_step),
                      count(),
                      list_.data(),
                      workspace_size,
                      closure,
                      launch,
                      release};
    request(&opsmith_services::add_step, &step);
  }

  void add_step(const AclnnCall &call) {
    size_t listed = list_.size(), position = 0;
    for (const Tensor &tensor : call.writer.tensors) {
      opsmith_use use = Internals::use(tensor, OPSMITH_READS);
      for (size_t k = position; k < position + listed; ++k) {
        if (list_[k].tensor == use.tensor && !use.access) use.access = list_[k].access;
      }
      list_.insert(list_.begin() + position++, use);
    }
    const auto &words = call.writer.words;
    opsmith_aclnn_step step{OPSMITH_INIT(opsmith_aclnn_step),
                            count(),
                            static_cast<int32_t>(words.size()),
                            list_.data(),
                            call.name.c_str(),
                            words.data()};
    request(&opsmith_services::add_aclnn_step, &step);
  }

 private:
  void add(const Tensor &tensor, opsmith_access access) {
    if (tensor.defined()) list_.push_back(Internals::use(tensor, access));
  }
  int32_t count() const { return static_cast<int32_t>(list_.size()); }

  std::vector<opsmith_use> list_;
};

}  // namespace detail

// One step of an operator. Steps run in the order in which they are launched.
class Runner {
 public:
  // An argument that is updated in place is an output. Undefined tensors are passed over.
  Runner(std::vector<Tensor> inputs, std::vector<Tensor> outputs)
      : inputs_(std::move(inputs)), outputs_(std::move(outputs)) {}

  Runner &workspace(size_t bytes) {
    workspace_size_ = bytes;
    return *this;
  }

  // `function` runs after the operator's function has returned, so it must capture by value.
  template <class Function>
  void launch(Function function) const {
    detail::Uses uses(inputs_, outputs_);
    if (std::is_trivially_destructible_v<Function> && std::is_class_v<Function> &&
        !std::is_empty_v<Function> && uses.has_outputs()) {
      throw std::logic_error("a launch function must capture its tensors by value, as with [=]");
    }
    auto step = [function = std::move(function)](const LaunchContext &context) mutable {
      if constexpr (std::is_invocable_v<Function &, const LaunchContext &>) {
        function(context);
      } else {
        function();
      }
    };
    uses.add_step(new auto(std::move(step)), workspace_size_);
  }

  // `arguments` are those of `name`GetWorkspaceSize, without its last two.
  template <class... Arguments>
  void launch_aclnn(std::string_view name, const Arguments &...arguments) const {
    detail::AclnnCall call(name, arguments...);
    detail::Uses(inputs_, outputs_, call.writer.tensors.size()).add_step(call);
  }

 private:
  std::vector<Tensor> inputs_, outputs_;
  size_t workspace_size_ = 0;
};

// Calls `body(begin, end)`, on Opsmith's threads, for ranges that cover 0 to `count`. Each but the
// last has at least `grain` iterations. The ranges do not depend on the number of threads.
template <class Body>
void parallel_for(int64_t count, int64_t grain, Body &&body) {
  struct Shared {
    std::remove_reference_t<Body> &body;
    std::atomic<bool> has_thrown{false};
    std::exception_ptr thrown{};
  } shared{body};
  auto run = [](void *data, int64_t begin, int64_t end) -> int {
    Shared &state = *static_cast<Shared *>(data);
    try {
      state.body(begin, end);
      return 0;
    } catch (...) {
      if (!state.has_thrown.exchange(true)) state.thrown = std::current_exception();
      return 1;
    }
  };
  bool is_cancelled = detail::services->parallel_for(count, grain, run, &shared);
  if (shared.thrown) std::rethrow_exception(shared.thrown);
  if (is_cancelled) throw detail::Failed(OPSMITH_CANCELLED, "cancelled");
}

}  // namespace api
}  // namespace opsmith
