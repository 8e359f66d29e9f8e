// What follows from a tensor's sizes and strides.
#pragma once

#include <opsmith/opsmith.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <utility>

namespace opsmith {

constexpr int kDtypes = OPSMITH_COMPLEX128 + 1;

// The bytes of a contiguous tensor of this shape, or -1 if there can be no such tensor.
int64_t checked_bytes(int32_t dtype, int64_t rank, const int64_t *shape);

inline int64_t element_count(const opsmith_layout &layout) {
  int64_t count = 1;
  for (int axis = 0; axis < layout.rank; ++axis) count *= layout.shape[axis];
  return count;
}

inline int64_t byte_count(const opsmith_layout &layout) {
  return element_count(layout) * opsmith_dtype_size(layout.dtype);
}

inline void fill_contiguous_strides(int rank, const int64_t *shape, int64_t *strides) {
  for (int64_t axis = rank, stride = 1; axis--; stride *= shape[axis]) strides[axis] = stride;
}

// As in NumPy, the strides of axes of size 1 and of empty tensors do not matter.
inline bool is_contiguous(const opsmith_layout &layout) {
  bool matches = true;
  int64_t stride = 1;
  for (int axis = layout.rank; axis--; stride *= layout.shape[axis]) {
    matches &= layout.shape[axis] == 1 || layout.strides[axis] == stride;
  }
  return matches || !stride;
}

// What code is specialised on: the dtype, the rank and which strides are 0, 1 or -1.
inline int64_t layout_class(const opsmith_layout &layout, bool contiguous) {
  int64_t fixed = 0;
  for (int axis = 0; axis < layout.rank && !contiguous; ++axis) {
    fixed = fixed * 4 + (std::abs(layout.strides[axis]) <= 1 ? layout.strides[axis] + 1 : 3);
  }
  return layout.dtype | layout.rank << 4 | contiguous << 9 | fixed << 10;
}

inline bool same_shape(const opsmith_layout &a, const opsmith_layout &b) {
  return std::equal(a.shape, a.shape + a.rank, b.shape, b.shape + b.rank);
}

// As Python writes a tuple.
std::string shape_text(const opsmith_layout &layout);
const char *dtype_name(int32_t dtype);

// Quick, and so it may say yes wrongly.
bool may_overlap_itself(const opsmith_layout &layout);

// A tensor in host memory.
struct View {
  opsmith_layout layout;
  char *data;

  // Its lowest address, and the one past its highest. They are equal if it is empty.
  std::pair<char *, char *> span() const;
  bool may_overlap(const View &other) const;
  bool is_same(const View &other) const;

  // These copy its elements to and from row-major order.
  void pack(void *packed) const;
  void unpack(const void *packed) const;
  // For memory that may be read-only: elements that already hold their value are not stored.
  void unpack_changes(const void *packed) const;
};

}  // namespace opsmith
