// a * x + y, as a CUDA kernel behind an operator. run.py builds and calls it.
#include <opsmith/extension.h>

#include <algorithm>

using opsmith::Tensor;

static __global__ void axpy_kernel(float *out, const float *x, const float *y, float a,
                                   int64_t count) {
  int64_t step = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += step) {
    out[i] = a * x[i] + y[i];
  }
}

static Tensor axpy(float a, const Tensor &x, const Tensor &y) {
  if (x.shape() != y.shape()) throw std::invalid_argument("x and y must have the same shape");
  Tensor out(x.dtype(), x.shape());
  opsmith::Runner({x, y}, {out}).launch([=](const opsmith::LaunchContext &context) {
    auto blocks = static_cast<unsigned>(std::min<int64_t>((x.size() + 255) / 256, 1 << 20));
    axpy_kernel<<<blocks, 256, 0, static_cast<cudaStream_t>(context.stream)>>>(
        out.mutable_data<float>(), x.data<float>(), y.data<float>(), a, x.size());
    if (cudaError_t error = cudaGetLastError()) throw std::runtime_error(cudaGetErrorString(error));
  });
  return out;
}

OPSMITH_MODULE(m) { m.def("axpy", axpy, opsmith::arg("a"), opsmith::arg("x"), opsmith::arg("y")); }
