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
  void *stream;     // a cudaStream_t or an aclrtStream, and null on the CPU
};

namespace detail {

// An aclnn operator with its arguments.
struct AclnnCall {
  AclnnCall() {}
  template <class... Arguments>
  explicit AclnnCall(const char *name, const Arguments &...arguments) : name(name) {
    (write(writer, arguments), ...);
  }

  const char *name = nullptr;
  Writer writer;
};

// A braced list of tensors, or a vector of them. Undefined ones are passed over.
struct Tensors : Held {
  Tensors(std::initializer_list<Tensor> tensors) { add_all(tensors); }
  template <class T>
  Tensors(const std::vector<T> &tensors) {
    add_all(tensors);
  }

  template <class List>
  [[gnu::noinline]] void add_all(const List &tensors) {
    for (const Tensor &tensor : tensors) {
      if (tensor.defined()) add(tensor);
    }
  }
};

class Uses {
 public:
  // `alone` is what is done to the inputs if there are no outputs.
  [[gnu::noinline]] Uses(const Held &inputs, const Held &outputs,
                         opsmith_access alone = OPSMITH_READS) {
    const opsmith_call *call = planned_call();
    for (TensorState *output : outputs) list_.add(output->use(OPSMITH_WRITES, call));
    opsmith_access access = list_.size() ? OPSMITH_READS : alone;
    for (TensorState *input : inputs) list_.add(input->use(access, call));
  }

  bool has_tensors() const { return list_.size(); }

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
                      list_.size(),
                      list_.begin(),
                      workspace_size,
                      closure,
                      launch,
                      release};
    request(&opsmith_services::add_step, &step);
  }

  void add_step(const AclnnCall &call) const {
    Buffer<opsmith_use, 16> all;
    for (const TensorState *tensor : call.writer.tensors) {
      opsmith_use use = tensor->use(OPSMITH_READS, planned_call());
      for (const opsmith_use &listed : list_) {
        if (listed.tensor == use.tensor && !use.access) use.access = listed.access;
      }
      all.add(use);
    }
    for (const opsmith_use &listed : list_) all.add(listed);
    const auto &words = call.writer.words;
    opsmith_aclnn_step step{OPSMITH_INIT(opsmith_aclnn_step),
                            all.size(),
                            words.size(),
                            all.begin(),
                            call.name,
                            words.begin()};
    request(&opsmith_services::add_aclnn_step, &step);
  }

 private:
  Buffer<opsmith_use, 8> list_;
};

}  // namespace detail

// One step of an operator. Steps run in the order in which they are launched.
class Runner {
 public:
  // An argument that is updated in place is an output.
  Runner(const detail::Tensors &inputs, const detail::Tensors &outputs)
      : inputs_(inputs), outputs_(outputs) {}

  Runner &workspace(size_t bytes) {
    workspace_size_ = bytes;
    return *this;
  }

  // `function` runs after the operator's function has returned, so it must capture by value.
  template <class Function>
  void launch(Function function) const {
    detail::Uses uses(inputs_, outputs_);
    if (std::is_trivially_destructible_v<Function> && std::is_class_v<Function> &&
        !std::is_empty_v<Function> && uses.has_tensors()) {
      detail::fail(OPSMITH_FAILED,
                   "a launch function must capture its tensors by value, as with [=]");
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
  void launch_aclnn(const std::string &name, const Arguments &...arguments) const {
    detail::Uses(inputs_, outputs_).add_step(detail::AclnnCall(name.c_str(), arguments...));
  }

 private:
  detail::Held inputs_, outputs_;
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
  if (is_cancelled) detail::fail(OPSMITH_CANCELLED, "cancelled");
}

}  // namespace api
}  // namespace opsmith
