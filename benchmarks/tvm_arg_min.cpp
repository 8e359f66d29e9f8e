// The operator of examples/aclnn/arg_min.cpp, for apache-tvm-ffi. Only its build is timed.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/error.h>
#include <tvm/ffi/function.h>

static void ArgMin(tvm::ffi::TensorView x, int64_t dim, tvm::ffi::TensorView out) {
  TVM_FFI_ICHECK(dim >= 0 && dim < x.ndim()) << "dim " << dim << " is out of range";
  int64_t outer = 1, inner = 1, length = x.size(dim);
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (axis != dim) (axis < dim ? outer : inner) *= x.size(axis);
  }
  auto *positions = static_cast<int64_t *>(out.data_ptr());
  for (int64_t i = 0; i < outer * inner; ++i) {
    const float *line = static_cast<float *>(x.data_ptr()) + i / inner * length * inner + i % inner;
    positions[i] = 0;
    for (int64_t k = 1; k < length; ++k) {
      if (line[k * inner] < line[positions[i] * inner]) positions[i] = k;
    }
  }
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(arg_min, ArgMin);
