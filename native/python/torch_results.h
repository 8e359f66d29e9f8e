// Results as PyTorch's CPU tensors. Their storage is ordinary and resizable, but its allocator is
// our pool, which saves the page faults of a large one.
#pragma once

#include "arrays.h"

namespace opsmith::python {

// Given as the stream of a call whose arrays stand for PyTorch's tensors. It then gives such
// tensors, and runs on PyTorch's threads.
struct TorchHost {};

void define_torch_results(nb::module_ &m);

bool can_make_torch_tensors();
nb::object new_torch_tensor(const opsmith_layout &layout, void **data);

}  // namespace opsmith::python
