// ms::Tensor, and the functions that make one.
#pragma once

#include "type_id.h"

using ShapeVector = opsmith::Shape;

namespace mindspore {
using ::ShapeVector;
}

namespace ms {

// Indexes as `a[i][j]` or `a(i, j)`, without checks.
template <class T, size_t Rank>
class TensorAccessor {
 public:
  TensorAccessor(T *data, const int64_t *sizes, const int64_t *strides) : data_(data) {
    for (size_t axis = 0; axis < Rank; ++axis) {
      sizes_[axis] = sizes[axis];
      strides_[axis] = strides[axis];
    }
  }

  T *data() const { return data_; }
  int64_t size(size_t axis) const { return sizes_[axis]; }
  int64_t stride(size_t axis) const { return strides_[axis]; }

  decltype(auto) operator[](int64_t index) const {
    if constexpr (Rank == 1) {
      return data_[index * strides_[0]];
    } else {
      return TensorAccessor<T, Rank - 1>(data_ + index * strides_[0], sizes_ + 1, strides_ + 1);
    }
  }

  template <class... Indices>
  T &operator()(Indices... indices) const {
    static_assert(sizeof...(indices) == Rank, "give one index for each axis");
    int64_t offset = 0, axis = 0;
    ((offset += static_cast<int64_t>(indices) * strides_[axis++]), ...);
    return data_[offset];
  }

 private:
  T *data_;
  int64_t sizes_[Rank], strides_[Rank];
};

class Tensor : public opsmith::Tensor {
  using Base = opsmith::Tensor;

 public:
  Tensor() = default;
  Tensor(Base tensor) : Base(std::move(tensor)) {}
  Tensor(TypeId type_id, ShapeVector shape) : Base(detail::dtype(type_id), std::move(shape)) {}

  bool is_defined() const { return defined(); }
  TypeId data_type() const { return detail::type_id(dtype()); }
  size_t numel() const { return static_cast<size_t>(size()); }
  ShapeVector stride() const { return strides(); }
  int64_t storage_offset() const { return 0; }
  std::string format() const { return "DefaultFormat"; }

  void SetNeedContiguous(bool flag) const { state().strided = !flag; }
  bool need_contiguous() const { return !state().strided; }

  void *GetDataPtr() const { return const_cast<void *>(data()); }

  template <class T, size_t Rank>
  TensorAccessor<T, Rank> accessor() const {
    if (shape().size() == Rank) {
      auto *first = const_cast<T *>(data<std::remove_const_t<T>>());
      return {first, shape().data(), strides().data()};
    }
    opsmith::detail::fail(OPSMITH_BAD_ARGUMENT, "an accessor of rank %zu does not fit shape %s",
                          Rank, opsmith::to_string(shape()).c_str());
  }

  Tensor contiguous() const { return reshape(shape()); }
  Tensor reshape(ShapeVector sizes) const { return Base::reshape(std::move(sizes)); }

  Tensor flatten(int64_t start_dim = 0, int64_t end_dim = -1) const {
    if (!rank()) return reshape({1});
    int64_t first = start_dim + (start_dim < 0 ? rank() : 0);
    int64_t last = end_dim + (end_dim < 0 ? rank() : 0);
    if (first < 0 || first > last || last >= rank()) {
      opsmith::detail::fail(OPSMITH_OUT_OF_RANGE, "cannot flatten axes %ld to %ld of shape %s",
                            start_dim, end_dim, opsmith::to_string(shape()).c_str());
    }
    ShapeVector sizes = shape();
    for (int64_t axis = first + 1; axis <= last; ++axis) sizes[first] *= sizes[axis];
    sizes.erase(sizes.begin() + first + 1, sizes.begin() + last + 1);
    return reshape(std::move(sizes));
  }

  template <class = void>
  Tensor cast(TypeId type_id) const {
    if (detail::dtype(type_id) == dtype()) return *this;
    Tensor out(type_id, shape());
    opsmith::Runner({*this}, {out}).launch_aclnn("aclnnCast", *this, type_id, out);
    return out;
  }
};

namespace detail {

struct Constant : opsmith::Tensor {
  Constant(opsmith::DType type, ShapeVector shape, const void *contents)
      : Tensor(type, std::move(shape), contents) {}

  // `value(k)` gives element k.
  template <class Value>
  static ms::Tensor generate(TypeId type_id, const ShapeVector &shape, Value value) {
    using namespace opsmith;
    DType type = ms::detail::dtype(type_id);
    bool is_complex = type >= DType::Complex64;
    DType part = !is_complex ? type : type == DType::Complex64 ? DType::Float32 : DType::Float64;
    int64_t count = opsmith::Tensor(type, shape).size();
    std::string bytes(count * itemsize(type), 0);
    dispatch<bool, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
             Float16, BFloat16, float, double>(part, [&](auto element) {
      for (int64_t k = 0; k < count; ++k) {
        element = static_cast<decltype(element)>(value(k));
        std::memcpy(&bytes[k * itemsize(type)], &element, sizeof element);
      }
    });
    return opsmith::Tensor(Constant(type, shape, bytes.data()));
  }
};

}  // namespace detail

// Templates, so that a source that does not use them does not pay to compile them.
template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
Tensor tensor(T value, TypeId type_id = std::is_integral_v<T> ? TypeId::kNumberTypeInt64
                                                              : TypeId::kNumberTypeFloat64) {
  return detail::Constant::generate(type_id, {}, [&](int64_t) { return value; });
}

template <class T>
Tensor tensor(const std::vector<T> &values, TypeId type_id = std::is_integral_v<T>
                                                                 ? TypeId::kNumberTypeInt64
                                                                 : TypeId::kNumberTypeFloat64) {
  ShapeVector shape{static_cast<int64_t>(values.size())};
  return detail::Constant::generate(type_id, shape, [&](int64_t k) { return values[k]; });
}

template <class = void>
Tensor ones(const ShapeVector &shape, TypeId type_id = TypeId::kNumberTypeFloat32) {
  return detail::Constant::generate(type_id, shape, [](int64_t) { return 1; });
}

template <class = void>
Tensor zeros(const ShapeVector &shape, TypeId type_id = TypeId::kNumberTypeFloat32) {
  return detail::Constant::generate(type_id, shape, [](int64_t) { return 0; });
}

}  // namespace ms
