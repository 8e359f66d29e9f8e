#include "layout.h"

#include <cstring>

#include "thread_pool.h"

namespace opsmith {
namespace {

enum class Copy { kPack, kUnpack, kUnpackChanges };

constexpr int64_t kChunkElements = 1 << 15;

template <size_t Size>
void copy_row(Copy copy, char *spread, int64_t stride, char *packed, int64_t count) {
  if (stride == 1 && copy != Copy::kUnpackChanges) {
    if (copy == Copy::kUnpack) std::swap(spread, packed);
    std::memcpy(packed, spread, count * Size);
    return;
  }
  for (; count--; spread += stride * static_cast<int64_t>(Size), packed += Size) {
    if (copy == Copy::kPack) {
      std::memcpy(packed, spread, Size);
    } else if (copy == Copy::kUnpack || std::memcmp(spread, packed, Size)) {
      std::memcpy(spread, packed, Size);
    }
  }
}

class Copying final : public Job {
 public:
  Copying(Copy copy, const View &view, const void *packed)
      : copy_(copy), view_(view), packed_(static_cast<char *>(const_cast<void *>(packed))) {
    run_in_parallel(*this, (count_ + kChunkElements - 1) / kChunkElements);
  }

  bool run(int64_t chunk) override {
    constexpr decltype(&copy_row<1>) kBySize[] = {copy_row<1>, copy_row<2>, copy_row<4>,
                                                  copy_row<8>, copy_row<16>};
    const auto &[dtype, rank, shape, strides] = view_.layout;
    int64_t size = opsmith_dtype_size(dtype), end = std::min(count_, (chunk + 1) * kChunkElements);
    int64_t width = rank ? shape[rank - 1] : 1, stride = rank ? strides[rank - 1] : 1;
    for (int64_t next = chunk * kChunkElements, length; next < end; next += length) {
      int64_t offset = 0, rest = next;
      for (int axis = rank; axis--; rest /= shape[axis])
        offset += rest % shape[axis] * strides[axis];
      length = std::min(width - next % width, end - next);
      kBySize[__builtin_ctzll(size)](copy_, view_.data + offset * size, stride,
                                     packed_ + next * size, length);
    }
    return true;
  }

 private:
  Copy copy_;
  const View &view_;
  char *packed_;
  int64_t count_ = element_count(view_.layout);
};

}  // namespace

int64_t checked_bytes(int32_t dtype, int64_t rank, const int64_t *shape) {
  if (dtype < 0 || dtype >= kDtypes || rank < 0 || rank > OPSMITH_MAX_RANK) return -1;
  int64_t bytes = opsmith_dtype_size(dtype);
  bool is_empty = false;
  for (const int64_t *size = shape; size < shape + rank; ++size) {
    if (*size < 0 || *size > OPSMITH_MAX_SIZE) return -1;
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(*size, 1), &bytes)) return -1;
    is_empty |= !*size;
  }
  return is_empty ? 0 : bytes;
}

std::string shape_text(const opsmith_layout &layout) {
  std::string text = "(";
  for (int axis = 0; axis < layout.rank; ++axis) {
    text += (axis ? ", " : "") + std::to_string(layout.shape[axis]);
  }
  return text + (layout.rank == 1 ? ",)" : ")");
}

const char *dtype_name(int32_t dtype) {
  return dtype >= 0 && dtype < kDtypes ? opsmith_dtype_name(dtype) : "an unknown dtype";
}

bool may_overlap_itself(const opsmith_layout &layout) {
  if (is_contiguous(layout)) return false;
  std::pair<int64_t, int64_t> axes[OPSMITH_MAX_RANK];
  for (int axis = 0; axis < layout.rank; ++axis) {
    axes[axis] = {std::abs(layout.strides[axis]), layout.shape[axis]};
  }
  std::stable_sort(axes, axes + layout.rank);
  int64_t reach = 0;
  for (int k = 0; k < layout.rank; ++k) {
    auto [stride, size] = axes[k];
    if (size > 1 && stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

std::pair<char *, char *> View::span() const {
  int64_t size = opsmith_dtype_size(layout.dtype), low = 0, high = size;
  for (int axis = 0; axis < layout.rank; ++axis) {
    if (!layout.shape[axis]) return {data, data};
    int64_t reach = (layout.shape[axis] - 1) * layout.strides[axis] * size;
    (reach < 0 ? low : high) += reach;
  }
  return {data + low, data + high};
}

bool View::may_overlap(const View &other) const {
  auto [first, end] = span();
  auto [other_first, other_end] = other.span();
  return std::max(first, other_first) < std::min(end, other_end);
}

bool View::is_same(const View &other) const {
  return data == other.data &&
         opsmith_dtype_size(layout.dtype) == opsmith_dtype_size(other.layout.dtype) &&
         same_shape(layout, other.layout) &&
         std::equal(layout.strides, layout.strides + layout.rank, other.layout.strides);
}

void View::pack(void *packed) const { Copying(Copy::kPack, *this, packed); }
void View::unpack(const void *packed) const { Copying(Copy::kUnpack, *this, packed); }
void View::unpack_changes(const void *packed) const {
  Copying(Copy::kUnpackChanges, *this, packed);
}

}  // namespace opsmith
