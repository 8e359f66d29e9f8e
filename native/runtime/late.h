// Outputs whose size depends on data, and which a launch asks its caller to allocate.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <map>
#include <vector>

#include "layout.h"
#include "status.h"

namespace opsmith {

constexpr size_t kFirstLaunchArgsBytes = offsetof(opsmith_launch_args, allocator);

// With zeros for the fields that an older caller lacks.
inline opsmith_launch_args in_full(const opsmith_launch_args &given) {
  if (given.size >= sizeof given) return given;
  opsmith_launch_args args{};
  std::memcpy(&args, &given, std::min<size_t>(given.size, kFirstLaunchArgsBytes));
  return args;
}

inline bool has_late_output(const opsmith_executor &executor) {
  return std::any_of(executor.outputs, executor.outputs + executor.output_count,
                     [](const opsmith_layout &output) { return opsmith_is_late(&output); });
}

// Throws a Refusal if there is no memory.
inline void *late_output(opsmith_allocator allocator, int position, const opsmith_layout &planned,
                         const int64_t *shape) {
  int64_t strides[OPSMITH_MAX_RANK];
  fill_contiguous_strides(planned.rank, shape, strides);
  opsmith_layout layout{planned.dtype, planned.rank, shape, strides};
  void *address = nullptr;
  if (allocator.function && !allocator.function(allocator.data, position, &layout, &address))
    return address;
  throw Refusal(OPSMITH_NO_MEMORY, "cannot allocate a result of shape " + shape_text(layout));
}

// An allocator that calls `allocate(output, layout)`, which gives an address or throws.
template <class Allocate>
opsmith_allocator allocator_of(Allocate &allocate) {
  auto call = [](void *data, int32_t output, const opsmith_layout *layout, void **address) {
    try {
      *address = (*static_cast<Allocate *>(data))(output, *layout);
      return 0;
    } catch (const std::exception &) {
      return 1;
    }
  };
  return {call, &allocate};
}

// For a launch that is run several times. It asks again only if an output's shape has changed.
class RepeatedOutputs {
 public:
  explicit RepeatedOutputs(opsmith_allocator allocator) : allocator_(allocator) {}

  void *operator()(int position, const opsmith_layout &layout) {
    auto &[known, address] = given_[position];
    if (std::vector<int64_t> shape(layout.shape, layout.shape + layout.rank); shape != known) {
      address = late_output(allocator_, position, layout, layout.shape);
      known = shape;
    }
    return address;
  }

 private:
  opsmith_allocator allocator_;
  std::map<int, std::pair<std::vector<int64_t>, void *>> given_;
};

}  // namespace opsmith
