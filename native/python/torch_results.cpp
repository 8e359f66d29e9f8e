#include "torch_results.h"

#include <nanobind/stl/vector.h>

#include <cstring>
#include <optional>

#include "runtime/allocator.h"

namespace opsmith::python {
namespace {

// We are built without PyTorch, so these mirror its classes. The functions that take them are found
// by their mangled names, and runtime/torch_binding.py checks the allocator's table.

using Deleter = void (*)(void *);

struct DataPtr {
  void *data;
  std::unique_ptr<void, Deleter> context;
  int8_t device_type = 0, device_index = -1;
};

struct IntArrayRef {
  const int64_t *data;
  size_t size;
};

struct TensorBase {
  TensorBase(const TensorBase &) = delete;
  ~TensorBase() {}  // so that it is returned through memory, as PyTorch's is
  void *impl;
};

// PyTorch hands a deleter only the address, so a block's size is kept just before it.
constexpr size_t kHeader = OPSMITH_ALIGNMENT;

// This spares asking PyTorch for the address of the tensor that it has just made.
thread_local void *last_allocated;

void release(void *data) {
  void *block = static_cast<char *>(data) - kHeader;
  deallocate(block, *static_cast<size_t *>(block));
}

// A c10::Allocator.
struct PoolAllocator {
  virtual ~PoolAllocator() = default;

  virtual DataPtr allocate(size_t bytes) {
    if (bytes >> 62) throw std::bad_alloc();  // Adding the header would wrap around.
    void *block = Device::host().allocate(bytes + kHeader);
    *static_cast<size_t *>(block) = bytes + kHeader;
    void *data = static_cast<char *>(block) + kHeader;
    return {last_allocated = data, {data, release}};
  }
  virtual bool is_simple_data_ptr(const DataPtr &own) const {
    return own.data == own.context.get();
  }
  virtual Deleter raw_deleter() const { return release; }
  virtual void copy_data(void *to, const void *from, size_t bytes) const {
    if (bytes) std::memcpy(to, from, bytes);
  }
};

struct Maker {
  TensorBase (*empty_generic)(IntArrayRef shape, PoolAllocator *, uint64_t dispatch_keys,
                              int8_t scalar_type, std::optional<int8_t> memory_format);
  TensorBase (*empty_strided_generic)(IntArrayRef shape, IntArrayRef strides, PoolAllocator *,
                                      uint64_t dispatch_keys, int8_t scalar_type);
  PyObject *(*wrap)(const TensorBase &);
  int32_t (*destroy)(TensorBase *);
  PoolAllocator *allocator;  // never deleted, as tensors outlive static objects
  uint64_t cpu_keys;
  int8_t scalar_types[kDtypes];
} maker;

void know_torch_results(std::vector<uintptr_t> functions, uint64_t cpu_keys,
                        std::vector<int> scalar_types) {
  maker = {reinterpret_cast<decltype(Maker::empty_generic)>(functions.at(0)),
           reinterpret_cast<decltype(Maker::empty_strided_generic)>(functions.at(1)),
           reinterpret_cast<decltype(Maker::wrap)>(functions.at(2)),
           reinterpret_cast<decltype(Maker::destroy)>(functions.at(3)),
           new PoolAllocator,
           cpu_keys,
           {}};
  for (int dtype = 0; dtype < kDtypes; ++dtype) maker.scalar_types[dtype] = scalar_types.at(dtype);
}

TensorBase empty(const opsmith_layout &layout) {
  IntArrayRef shape{layout.shape, static_cast<size_t>(layout.rank)};
  int8_t type = maker.scalar_types[layout.dtype];
  if (!layout.strides || is_contiguous(layout)) {
    return maker.empty_generic(shape, maker.allocator, maker.cpu_keys, type, std::nullopt);
  }
  return maker.empty_strided_generic(shape, {layout.strides, shape.size}, maker.allocator,
                                     maker.cpu_keys, type);
}

}  // namespace

void define_torch_results(nb::module_ &m) {
  nb::class_<TorchHost>(m, "TorchHost").def(nb::init<>());
  m.def("know_torch_results", know_torch_results);
  m.def("new_torch_tensor", [](int dtype, std::vector<int64_t> shape) {
    void *data;
    return new_torch_tensor({dtype, static_cast<int32_t>(shape.size()), shape.data(), nullptr},
                            &data);
  });
}

bool can_make_torch_tensors() { return maker.allocator; }

nb::object new_torch_tensor(const opsmith_layout &layout, void **data) {
  std::unique_ptr<TensorBase, decltype(Maker::destroy)> tensor(nullptr, maker.destroy);
  try {
    tensor.reset(new TensorBase(empty(layout)));
  } catch (const Refusal &) {
    throw;
  } catch (const std::exception &) {  // the strides of an empty tensor may overflow
    throw Refusal(OPSMITH_NO_MEMORY, "PyTorch cannot make a tensor of shape " + shape_text(layout));
  }
  *data = last_allocated;
  PyObject *object = maker.wrap(*tensor);
  if (!object) throw nb::python_error();
  return nb::steal(object);
}

}  // namespace opsmith::python
