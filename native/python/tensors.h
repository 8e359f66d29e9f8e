// What is behind om.Tensor and om.Stream. The GIL guards each Memory's events.
#pragma once

#include <nanobind/nanobind.h>

#include "runtime/launch.h"

namespace opsmith::python {

namespace nb = nanobind;

// The tensors that users have are contiguous, and have their memory to themselves. Others stand for
// one call's arguments.
struct Storage {
  Storage(Device &device, const opsmith_layout &layout);
  Storage(std::shared_ptr<Memory> memory, ptrdiff_t offset, const opsmith_layout &layout);

  opsmith_layout layout() const { return {dtype, rank, shape, strides}; }

  std::shared_ptr<Memory> memory;
  ptrdiff_t offset = 0;
  bool is_writable = true;
  int32_t dtype, rank;
  int64_t shape[OPSMITH_MAX_RANK], strides[OPSMITH_MAX_RANK];
};

// Another library's stream on a GPU, which the caller's own thread launches on.
struct LentStream {
  Device &device;
  void *handle;
  nb::object allocate;  // gives an om.Tensor on that library's memory, unless it is None
};

// Null unless `object` is an om.Tensor.
Storage *storage_of(PyObject *object);
nb::object new_tensor(Storage storage);

Stream &default_stream(Device &device);

// These release the GIL. If a signal's handler raises, they cancel what they wait for, and throw.
void wait_for(const EventPtr &event);
void wait_for_room(Stream &stream);
// Throws the failure of an event that is over, if it has one.
void require_success(const EventPtr &event);

void define_tensors(nb::module_ &m);

}  // namespace opsmith::python
