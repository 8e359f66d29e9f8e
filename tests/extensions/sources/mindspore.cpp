// Operators written against MindSpore's API. All but the host_* ones also run on Ascend.
#include "ms_extension/all.h"

using ms::Tensor;
using ms::TypeId;
using ms::pynative::AclnnOpRunner;
using ms::pynative::PyboostRunner;

namespace {

void Run(const ms::pynative::AclnnLaunchFunc &function, const std::vector<Tensor> &inputs,
         const std::vector<Tensor> &outputs) {
  auto runner = std::make_shared<AclnnOpRunner>("op");
  runner->SetLaunchFunc(function);
  runner->Run(inputs, outputs);
}

Tensor Add(const Tensor &x, const Tensor &y, mindspore::ScalarPtr alpha) {
  Tensor out(x.data_type(), x.shape());
  Run(LAUNCH_ACLNN_FUNC(aclnnAdd, x, y, alpha, out), {x, y}, {out});
  return out;
}

void AddInPlace(const Tensor &x, const Tensor &y) {
  auto one = std::make_shared<mindspore::Int64Imm>(1);
  Run(LAUNCH_ACLNN_FUNC(aclnnInplaceAdd, x, y, one), {x, y}, {});
}

// Several runners, with constants and views between them.
Tensor Chain(const Tensor &x, TypeId type) {
  Tensor flat = x.flatten().cast(type), ones = ms::ones(flat.shape(), type);
  Tensor sum = Add(flat, ones, std::make_shared<mindspore::FP32Imm>(2));
  return Add(sum, ms::tensor(5, type), std::make_shared<mindspore::Int32Imm>(1)).reshape(x.shape());
}

Tensor Cat(const std::vector<Tensor> &parts) {
  ShapeVector shape = parts.at(0).shape();
  for (size_t k = 1; k < parts.size(); ++k) shape[0] += parts[k].shape()[0];
  Tensor out(parts[0].data_type(), shape);
  Run(LAUNCH_ACLNN_FUNC(aclnnCat, parts, int64_t{0}, out), parts, {out});
  return out;
}

std::vector<Tensor> LayerNorm(const Tensor &x, const std::optional<Tensor> &weight, double eps) {
  auto last = std::make_pair(ShapeVector{x.shape().back()}, true);
  ShapeVector kept = x.shape();
  kept.back() = 1;
  Tensor out(x.data_type(), x.shape()), rstd(x.data_type(), kept);
  Run(LAUNCH_ACLNN_FUNC(aclnnLayerNorm, x, last, weight, nullptr, eps, out, Tensor(), rstd),
      {x, weight.value_or(Tensor())}, {out, rstd});
  return {out, rstd};
}

Tensor Describe(std::vector<Tensor> tensors, std::optional<Tensor> maybe, mindspore::ScalarPtr s,
                std::vector<int64_t> integers, std::vector<float> floats, std::vector<bool> flags,
                std::string text, TypeId type, int8_t small, float single, double wide, bool flag) {
  Tensor out(TypeId::kNumberTypeUInt8, {400});
  std::vector<mindspore::ScalarPtr> scalars{s, s};
  Run(LAUNCH_ACLNN_FUNC(aclnnDescribe, tensors, maybe, s, scalars, integers, floats, flags, text,
                        type, small, single, wide, flag, out),
      tensors, {out});
  return out;
}

Tensor Wrong(const Tensor &x, const std::string &how) {
  Tensor out(x.data_type(), x.shape());
  if (how == "log") MS_LOG(EXCEPTION) << "shape " << x.shape() << " is wrong";
  if (how == "value") MS_EXCEPTION(ValueError) << "a bad value";
  if (how == "null") MS_EXCEPTION_IF_NULL(std::shared_ptr<int>());
  if (how == "missing") Run(LAUNCH_ACLNN_FUNC(aclnnNoSuchThing, x, out), {x}, {out});
  if (how == "count") Run(LAUNCH_ACLNN_FUNC(aclnnSoftmax, x, out), {x}, {out});
  if (how == "kind") Run(LAUNCH_ACLNN_FUNC(aclnnAdd, x, x, 1.0, out), {x}, {out});
  if (how == "stage") Run(LAUNCH_ACLNN_FUNC(aclnnSoftmax, x, 9, out), {x}, {out});
  if (how == "swapped") Run(LAUNCH_ACLNN_FUNC(aclnnSoftmax, x, 0, x), {x}, {out});
  if (how == "unset") std::make_shared<AclnnOpRunner>("op")->Run({x}, {out});
  return out;
}

// Copies by way of its workspace, on its stream.
class CopyRunner : public PyboostRunner {
 public:
  using PyboostRunner::PyboostRunner;
  CopyRunner(const std::string &name) : PyboostRunner(name) {}  // hides the inherited one

  size_t CalcWorkspace() override { return inputs()[0].numel() * sizeof(float); }
  void ProcessWithWorkspace() override { staging_ = workspace_ptr(); }

  void LaunchKernel() override {
    size_t bytes = CalcWorkspace();
    auto copy = [&](void *to, void *from) {
      auto status = aclrtMemcpyAsync(to, bytes, from, bytes, ACL_MEMCPY_DEVICE_TO_DEVICE, stream());
      MS_EXCEPTION_IF_CHECK_FAIL(status == ACL_SUCCESS, aclGetRecentErrMsg());
    };
    copy(staging_, inputs()[0].GetDataPtr());
    copy(outputs()[0].GetDataPtr(), staging_);
  }

  static Tensor Eval(const Tensor &x) {
    Tensor out(x.data_type(), x.shape());
    std::make_shared<CopyRunner>("copy")->Run({x}, {out});
    return out;
  }

 private:
  void *staging_ = nullptr;
};

class TransposeRunner : public PyboostRunner {
 public:
  using PyboostRunner::PyboostRunner;

  void LaunchKernel() override {
    auto from = inputs()[0].accessor<float, 2>(), to = outputs()[0].accessor<float, 2>();
    for (int64_t i = 0; i < from.size(0); ++i) {
      for (int64_t j = 0; j < from.size(1); ++j) to(j, i) = from[i][j];
    }
  }

  static Tensor Eval(const Tensor &x) {
    x.SetNeedContiguous(false);
    Tensor out(x.data_type(), {x.shape().back(), x.shape().front()});
    std::make_shared<TransposeRunner>("transpose")->Run({x}, {out});
    return out;
  }
};

class AddRunner : public PyboostRunner {
 public:
  using PyboostRunner::PyboostRunner;

  void LaunchKernel() override {
    auto *total = static_cast<float *>(inputs()[0].GetDataPtr());
    for (size_t k = 0; k < inputs()[0].numel(); ++k) total[k] += inputs()[1].data<float>()[k];
  }

  static void Eval(const Tensor &x, const Tensor &y) {
    std::make_shared<AddRunner>("add_")->Run({x, y}, {});
  }
};

auto CallCopy(const Tensor &x) { return PyboostRunner::Call<1>("copy", CopyRunner::Eval, x); }

}  // namespace

PYBIND11_MODULE(MS_EXTENSION_NAME, m) {
  using namespace pybind11::literals;
  m.def("add", PYBOOST_CALLER(1, Add), "x"_a, "y"_a, "alpha"_a = 1);
  m.def("add_", PYBOOST_CALLER(0, AddInPlace));
  m.def("chain", PYBOOST_CALLER(1, Chain));
  m.def("cat", PYBOOST_CALLER(1, Cat));
  m.def("layer_norm", PYBOOST_CALLER(2, LayerNorm), py::arg("x"), py::arg("weight") = py::none(),
        py::arg("eps") = 1e-5);
  m.def("miscounted", PYBOOST_CALLER(3, LayerNorm));
  m.def("describe", PYBOOST_CALLER(1, Describe));
  m.def("wrong", PYBOOST_CALLER(1, Wrong));
  m.def("copy", &CallCopy, "A copy.", pybind11::arg("x"));
  m.def("host_add_", PYBOOST_CALLER(0, AddRunner::Eval));
  m.def("host_transpose", PYBOOST_CALLER(1, TransposeRunner::Eval));
}
