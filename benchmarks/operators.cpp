// C++ operators for benchmarks/extensions.py.
#include <opsmith/extension.h>

using opsmith::Tensor;

static Tensor add_one(const Tensor &x) {
  Tensor y(x.dtype(), x.shape());
  opsmith::Runner({x}, {y}).launch([=] {
    const float *from = x.data<float>();
    float *to = y.mutable_data<float>();
    for (int64_t i = 0, count = x.size(); i < count; ++i) to[i] = from[i] + 1;
  });
  return y;
}

// Serial work, whose length is set by `steps`.
static Tensor iterate(const Tensor &x, int64_t steps) {
  Tensor y(x.dtype(), {});
  opsmith::Runner({x}, {y}).launch([=] {
    float value = *x.data<float>();
    for (int64_t k = 0; k < steps; ++k) value = 1 + 1 / value;
    *y.mutable_data<float>() = value;
  });
  return y;
}

OPSMITH_MODULE(m) {
  m.def("add_one", add_one);
  m.def("iterate", iterate);
}
