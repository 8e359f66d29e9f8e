// aclnnArgMin behind MindSpore's extension API. The same source builds for "CPU" and "Ascend".
#include "ms_extension/all.h"

static ShapeVector ReducedShape(ShapeVector shape, int64_t dim, bool keep_dim) {
  auto rank = static_cast<int64_t>(shape.size());
  if (dim < -rank || dim >= rank) {
    MS_EXCEPTION(ValueError) << "dim " << dim << " is out of range for shape " << shape;
  }
  auto axis = shape.begin() + (dim + rank) % rank;
  if (keep_dim) {
    *axis = 1;
  } else {
    shape.erase(axis);
  }
  return shape;
}

static ms::Tensor ArgMin(const ms::Tensor &x, int64_t dim, bool keep_dim) {
  ms::Tensor positions(ms::TypeId::kNumberTypeInt64, ReducedShape(x.shape(), dim, keep_dim));
  auto runner = std::make_shared<ms::pynative::AclnnOpRunner>("ArgMin");
  runner->SetLaunchFunc(LAUNCH_ACLNN_FUNC(aclnnArgMin, x, dim, keep_dim, positions));
  runner->Run({x}, {positions});
  return positions;
}

PYBIND11_MODULE(MS_EXTENSION_NAME, m) {
  m.def("arg_min", PYBOOST_CALLER(1, ArgMin), py::arg("x"), py::arg("dim"),
        py::arg("keep_dim") = false);
}
