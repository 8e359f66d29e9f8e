// Operators in C++17. The manual's page on C++ operators describes this API; what is in
// `opsmith::detail` is not part of it.
//
//   opsmith::Tensor twice(const opsmith::Tensor &x) {
//     opsmith::Tensor y(x.dtype(), x.shape());
//     opsmith::Runner({x}, {y}).launch([=] {
//       for (int64_t i = 0; i < x.size(); ++i) y.mutable_data<float>()[i] = 2 * x.data<float>()[i];
//     });
//     return y;
//   }
//
//   OPSMITH_MODULE(m) { m.def("twice", twice); }
#pragma once

#include "extension/module.h"
#include "extension/runner.h"
#include "extension/tensor.h"
