// Tensors: metadata in plan, and data too in launch.
#pragma once

#include <atomic>
#include <vector>

#include "buffer.h"
#include "dtype.h"

namespace opsmith {
inline namespace api {

using Shape = std::vector<int64_t>;

[[gnu::cold]] inline std::string to_string(const Shape &shape) {
  std::string text = "(";
  for (const int64_t &size : shape) {
    char number[32];
    std::snprintf(number, sizeof number, &size == shape.data() ? "%ld" : ", %ld", size);
    text += number;
  }
  return text += shape.size() == 1 ? ",)" : ")";
}

namespace detail {

struct TensorState {
  opsmith_call *call;
  uint64_t serial;
  int32_t number;
  DType dtype;
  Shape shape;
  Shape own_strides;  // of an argument that is not contiguous
  bool strided;
  std::atomic<int> references{1};

  TensorState *retain() {
    references.fetch_add(1, std::memory_order_relaxed);
    return this;
  }

  [[gnu::noinline]] void release() {
    if (references.fetch_sub(1, std::memory_order_acq_rel) == 1) delete this;
  }

  // `owner` is the call that is being planned or launched.
  opsmith_use use(opsmith_access access, const opsmith_call *owner) const {
    if (call != owner || serial != owner->serial) {
      fail(OPSMITH_FAILED, "a tensor was kept from another call; each belongs to one");
    }
    return {number, access, strided, static_cast<int32_t>(shape.size()), shape.data()};
  }
};

struct Internals;

}  // namespace detail

// A handle, which is cheap to copy. It belongs to one call.
class Tensor {
 public:
  Tensor() = default;
  // A new contiguous tensor. It is a result if it is returned, and otherwise workspace.
  Tensor(DType dtype, Shape shape) : Tensor(dtype, std::move(shape), nullptr) {}

  Tensor(const Tensor &other) : state_(other.state_ ? other.state_->retain() : nullptr) {}
  Tensor(Tensor &&other) noexcept : state_(other.state_) { other.state_ = nullptr; }
  Tensor &operator=(Tensor other) noexcept { return std::swap(state_, other.state_), *this; }
  ~Tensor() {
    if (state_) state_->release();
  }

  bool defined() const { return state_ != nullptr; }
  DType dtype() const { return state().dtype; }
  const Shape &shape() const { return state().shape; }
  int64_t rank() const { return static_cast<int64_t>(shape().size()); }

  int64_t size() const {
    int64_t count = 1;
    for (int64_t size : shape()) count *= size;
    return count;
  }

  // A negative axis counts from the end.
  int64_t size(int64_t axis) const {
    if (axis >= -rank() && axis < rank()) return shape()[axis < 0 ? axis + rank() : axis];
    detail::fail(OPSMITH_OUT_OF_RANGE, "axis %ld is out of range for shape %s", axis,
                 to_string(shape()).c_str());
  }

  // A tensor is contiguous, by a copy if need be, unless it comes from `strided`.
  bool is_contiguous() const { return !state().strided || state().own_strides.empty(); }

  // In elements. They may be zero or negative.
  Shape strides() const {
    if (!is_contiguous()) return state().own_strides;
    Shape found(shape().size());
    for (int64_t axis = rank(), stride = 1; axis--; stride *= shape()[axis]) found[axis] = stride;
    return found;
  }

  // The same tensor, as it lies in the caller's memory.
  Tensor strided() const {
    Tensor view = fresh_handle();
    view.state_->strided = true;
    return view;
  }

  // The same elements, in row-major order. One size may be -1.
  Tensor reshape(Shape sizes) const {
    Tensor view = fresh_handle();
    int64_t known = 1, *unknown = nullptr;
    bool fits = sizes.size() <= OPSMITH_MAX_RANK;
    for (int64_t &size : sizes) {
      if (size == -1 && !unknown) {
        unknown = &size;
      } else if (size < 0 || __builtin_mul_overflow(known, size, &known)) {
        fits = false;
      }
    }
    if (!fits || (unknown ? !known || size() % known : known != size())) {
      detail::fail(OPSMITH_BAD_ARGUMENT, "cannot reshape %s to %s", to_string(shape()).c_str(),
                   to_string(sizes).c_str());
    }
    if (unknown) *unknown = size() / known;
    view.state_->shape = std::move(sizes);
    view.state_->own_strides.clear();
    view.state_->strided = false;
    return view;
  }

  // The first element's address, in launch only. T must be the dtype's type, or void.
  template <class T = void>
  const T *data() const {
    return static_cast<const T *>(address<T>(OPSMITH_READS));
  }

  // The same, for one of the runner's outputs.
  template <class T = void>
  T *mutable_data() const {
    return static_cast<T *>(address<T>(OPSMITH_WRITES));
  }

 protected:
  [[gnu::noinline]] Tensor(DType dtype, Shape shape, const void *contents) {
    int32_t number;
    detail::request(&opsmith_services::add_tensor, static_cast<int32_t>(dtype),
                    static_cast<int64_t>(shape.size()), shape.data(), contents, &number);
    start(number, dtype, std::move(shape));
  }

  detail::TensorState &state() const {
    if (state_) return *state_;
    detail::fail(OPSMITH_BAD_ARGUMENT, "this tensor is undefined");
  }

 private:
  friend detail::Internals;

  void start(int32_t number, DType dtype, Shape shape) {
    opsmith_call *call = detail::planning;
    state_ =
        new detail::TensorState{call, call->serial, number, dtype, std::move(shape), {}, false};
  }

  Tensor fresh_handle() const {
    const detail::TensorState &s = state();
    Tensor copy;
    copy.state_ = new detail::TensorState{s.call,  s.serial,      s.number, s.dtype,
                                          s.shape, s.own_strides, s.strided};
    return copy;
  }

  template <class T>
  void *address(opsmith_access access) const {
    if constexpr (!std::is_void_v<T>) {
      if (dtype() != dtype_of<T>()) {
        detail::fail(OPSMITH_BAD_TYPE, "expected a tensor of %s, got %s",
                     opsmith_dtype_name(static_cast<int32_t>(dtype_of<T>())),
                     opsmith_dtype_name(static_cast<int32_t>(dtype())));
      }
    }
    opsmith_use use = state().use(access, state().call);
    void *found;
    if (auto problem = detail::services->address(state_->call, &use, &found)) {
      detail::fail(OPSMITH_FAILED, "%s", problem);
    }
    return found;
  }

  detail::TensorState *state_ = nullptr;
};

namespace detail {

struct Internals {
  [[gnu::noinline]] static Tensor argument(int32_t number, const opsmith_layout &layout) {
    Tensor tensor;
    tensor.start(number, DType(layout.dtype), Shape(layout.shape, layout.shape + layout.rank));
    bool is_contiguous = true;
    int64_t stride = 1;
    for (int axis = layout.rank; axis--; stride *= layout.shape[axis]) {
      is_contiguous &= layout.shape[axis] == 1 || layout.strides[axis] == stride;
    }
    if (!is_contiguous && stride) {
      tensor.state_->own_strides = Shape(layout.strides, layout.strides + layout.rank);
    }
    return tensor;
  }

  static TensorState &state(const Tensor &tensor) { return tensor.state(); }

  static opsmith_use use(const Tensor &tensor, opsmith_access access) {
    return tensor.state().use(access, planned_call());
  }
};

// Keeps tensors alive.
class Held {
 public:
  Held() {}
  Held(const Held &other) { *this = other; }
  [[gnu::noinline]] Held &operator=(const Held &other) {
    for (TensorState *state : other) state->retain();
    for (TensorState *state : *this) state->release();
    states_ = other.states_;
    return *this;
  }
  [[gnu::noinline]] ~Held() {
    for (TensorState *state : *this) state->release();
  }

  void add(const Tensor &tensor) {
    states_.add(&Internals::state(tensor));
    end()[-1]->retain();
  }

  int size() const { return states_.size(); }
  TensorState **begin() const { return states_.begin(); }
  TensorState **end() const { return states_.end(); }

 private:
  Buffer<TensorState *, 8> states_;
};

}  // namespace detail
}  // namespace api
}  // namespace opsmith
