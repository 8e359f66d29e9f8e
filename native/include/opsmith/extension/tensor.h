// Tensors: metadata in plan, and data too in launch.
#pragma once

#include <memory>
#include <vector>

#include "dtype.h"

namespace opsmith {
inline namespace api {

using Shape = std::vector<int64_t>;

inline std::string to_string(const Shape &shape) {
  std::string text;
  for (int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "(" + text + (shape.size() == 1 ? ",)" : ")");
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
};

struct Internals;

}  // namespace detail

// A handle, which is cheap to copy. It belongs to one call.
class Tensor {
 public:
  Tensor() = default;
  // A new contiguous tensor. It is a result if it is returned, and otherwise workspace.
  Tensor(DType dtype, Shape shape) : Tensor(dtype, std::move(shape), nullptr) {}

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
    throw std::out_of_range("axis " + std::to_string(axis) + " is out of range for shape " +
                            to_string(shape()));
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
      throw std::invalid_argument("cannot reshape " + to_string(shape()) + " to " +
                                  to_string(sizes));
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
  Tensor(DType dtype, Shape shape, const void *contents) {
    int32_t number;
    detail::request(&opsmith_services::add_tensor, static_cast<int32_t>(dtype),
                    static_cast<int64_t>(shape.size()), shape.data(), contents, &number);
    start(number, dtype, std::move(shape));
  }

  detail::TensorState &state() const {
    if (state_) return *state_;
    throw std::invalid_argument("this tensor is undefined");
  }

 private:
  friend detail::Internals;

  void start(int32_t number, DType dtype, Shape shape) {
    opsmith_call *call = detail::planning;
    state_ = std::make_shared<detail::TensorState>(
        detail::TensorState{call, call->serial, number, dtype, std::move(shape), {}, false});
  }

  Tensor fresh_handle() const {
    Tensor copy;
    copy.state_ = std::make_shared<detail::TensorState>(state());
    return copy;
  }

  // In plan, `call` is the one being planned.
  opsmith_use use(opsmith_access access, const opsmith_call *call) const {
    const detail::TensorState &known = state();
    if (known.call != call || known.serial != call->serial) {
      throw std::logic_error("a tensor was kept from another call; each belongs to one");
    }
    return {known.number, access, known.strided, static_cast<int32_t>(rank()), shape().data()};
  }

  template <class T>
  void *address(opsmith_access access) const {
    if constexpr (!std::is_void_v<T>) {
      if (dtype() != dtype_of<T>()) wrong_dtype(dtype_of<T>());
    }
    opsmith_use wanted = use(access, state().call);
    void *found;
    if (auto problem = detail::services->address(state().call, &wanted, &found)) {
      throw std::logic_error(problem);
    }
    return found;
  }

  [[noreturn]] void wrong_dtype(DType expected) const {
    throw TypeError("expected a " + to_string(expected) + " tensor, got " + to_string(dtype()));
  }

  std::shared_ptr<detail::TensorState> state_;
};

namespace detail {

struct Internals {
  static Tensor argument(int32_t number, const opsmith_layout &layout) {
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

  static opsmith_use use(const Tensor &tensor, opsmith_access access) {
    return tensor.use(access, planned_call());
  }
};

}  // namespace detail
}  // namespace api
}  // namespace opsmith
