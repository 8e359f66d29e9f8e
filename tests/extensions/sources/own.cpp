// Operators that use every part of opsmith/extension.h, rightly and wrongly.
#include <opsmith/extension.h>

#include <algorithm>
#include <cstring>
#include <thread>

using namespace opsmith;

namespace {

Tensor as_tensor(std::vector<double> values) {
  Tensor out(DType::Float64, {static_cast<int64_t>(values.size())});
  Runner({}, {out}).launch(
      [=] { std::copy(values.begin(), values.end(), out.mutable_data<double>()); });
  return out;
}

Tensor axpy(const Tensor &x, std::optional<Tensor> y, double a) {
  if (y && y->shape() != x.shape()) throw std::invalid_argument("y is " + to_string(y->shape()));
  Tensor out(x.dtype(), x.shape());
  dispatch<Float16, BFloat16, float, double>(x.dtype(), [&](auto zero) {
    using T = decltype(zero);
    Runner({x, y.value_or(Tensor())}, {out}).launch([=] {
      const T *from = x.data<T>(), *added = y ? y->data<T>() : nullptr;
      T *to = out.mutable_data<T>();
      parallel_for(x.size(), 1000, [&](int64_t k, int64_t end) {
        for (; k < end; ++k) to[k] = T(a * from[k] + (added ? double(added[k]) : 0.0));
      });
    });
  });
  return out;
}

// It reads what it has written if its input and its output share memory.
Tensor reversed(const Tensor &x) {
  Tensor out(x.dtype(), x.shape());
  Runner({x}, {out}).launch([=] {
    const double *from = x.data<double>() + x.size();
    for (double *to = out.mutable_data<double>(); from > x.data<double>();) *to++ = *--from;
  });
  return out;
}

Tensor add_to(const Tensor &total, const Tensor &x) {
  Runner({x}, {total}).launch([=] {
    for (int64_t k = 0, n = x.size(); k < n; ++k) {
      total.mutable_data<double>()[k] += x.data<double>()[n - 1 - k];
    }
  });
  return total;
}

// Two runners, a tensor that only they see, and workspace.
std::pair<Tensor, Tensor> sorted_squares(const Tensor &x) {
  Tensor squares(x.dtype(), x.shape()), sorted(x.dtype(), {x.size()}), total(x.dtype(), {});
  Runner({x}, {squares}).launch([=] {
    std::transform(x.data<double>(), x.data<double>() + x.size(), squares.mutable_data<double>(),
                   [](double value) { return value * value; });
  });
  size_t bytes = x.size() * sizeof(double);
  Runner({squares}, {sorted, total}).workspace(bytes).launch([=](const LaunchContext &context) {
    if (reinterpret_cast<uintptr_t>(context.workspace) % 64) throw "misaligned workspace";
    double *first = static_cast<double *>(context.workspace), *sum = total.mutable_data<double>();
    double *end = std::copy_n(squares.data<double>(), x.size(), first);
    std::sort(first, end);
    std::copy(first, end, sorted.mutable_data<double>());
    for (*sum = 0; first < end;) *sum += *first++;
  });
  return {sorted, total};
}

Tensor address_and_strides(Tensor x, bool is_strided) {
  if (is_strided) x = x.strided();
  Tensor out(DType::Int64, {1 + x.rank()});
  Runner({x}, {out}).launch([=] {
    int64_t *next = out.mutable_data<int64_t>();
    *next++ = reinterpret_cast<int64_t>(x.data());
    for (int64_t stride : x.strides()) *next++ = stride;
  });
  return out;
}

Tensor ranges(int64_t count, int64_t grain) {
  Tensor out(DType::Int64, {count});
  Runner({}, {out}).launch([=] {
    int64_t *starts = out.mutable_data<int64_t>();
    parallel_for(count, grain, [&](int64_t begin, int64_t end) {
      std::fill(starts + begin, starts + end, begin);
    });
  });
  return out;
}

void raise(const std::string &kind) {
  if (kind == "type") throw TypeError("by type");
  if (kind == "argument") throw std::invalid_argument("by argument");
  if (kind == "range") throw std::out_of_range("by range");
  if (kind == "memory") throw std::bad_alloc();
  if (kind == "runtime") throw std::runtime_error("by runtime \xff é");
  throw 7;
}

Tensor fails(const Tensor &x, std::string stage, std::string kind) {
  if (stage == "plan") raise(kind);
  Tensor out(x.dtype(), x.shape());
  Runner({x}, {out}).launch([=, keep = out] {
    if (stage == "launch") raise(kind);
    parallel_for(1000, 1, [&](int64_t, int64_t end) {
      if (end == 1000) raise(kind);
    });
  });
  return out;
}

Tensor misuse(const Tensor &x, const std::string &how) {
  static Tensor kept;
  Tensor out(x.dtype(), x.shape()), other(x.dtype(), x.shape());
  if (how == "data in plan") x.data();
  if (how == "unwritten") return out;
  if (how == "undefined") return Tensor();
  if (how == "negative size") Tensor(x.dtype(), {2, -1});
  if (how == "axis") x.size(5);
  if (how == "by reference") Runner({x}, {out}).launch([&] { out.mutable_data(); });
  if (how == "only read") return Runner({out}, {}).launch([] {}), out;
  if (how == "keep") kept = x;
  Runner({how == "kept" ? kept : x}, {out}).launch([=] {
    if (how == "write an input") x.mutable_data();
    if (how == "unlisted") other.data();
    if (how == "dtype") x.data<int8_t>();
    if (how == "allocate in launch") Tensor(x.dtype(), {1});
    out.mutable_data();
  });
  return out;
}

enum class Colour : uint8_t { kRed, kGreen };

}  // namespace

OPSMITH_MODULE(m) {
  m.doc() = "For the tests.";
  m.def("axpy", axpy, "a * x + y", arg("x"), arg("y") = std::nullopt, kw_only(), arg("a") = 2.0);
  m.def("reversed", reversed).def("add_to", add_to).def("sorted_squares", sorted_squares);
  m.def("address_and_strides", address_and_strides).def("ranges", ranges);
  m.def("fails", fails).def("misuse", misuse);
  m.def("numbers", [](bool a, int8_t b, uint16_t c, int64_t d, float e, double f, Colour g) {
    return as_tensor({1.0 * a, 1.0 * b, 1.0 * c, 1.0 * d, e, f, double(g)});
  });
  m.def("scalar",
        [](Scalar s) { return as_tensor({double(s.dtype()), s.to<double>(), s.imag()}); });
  m.def(
      "bytes",
      [](std::vector<std::string> texts) {
        std::vector<double> all;
        for (const auto &text : texts) {
          for (unsigned char byte : text + "|") all.push_back(byte);
        }
        return as_tensor(all);
      },
      arg("lambda") = std::vector<std::string>{"a", "default"});
  m.def("flatten", [](const std::vector<std::vector<std::optional<int>>> &rows) {
    std::vector<double> all;
    for (const auto &row : rows) {
      for (auto item : row) all.push_back(item.value_or(-1));
    }
    return as_tensor(all);
  });
  m.def("zeros", [](Shape shape, DType dtype) {
    Tensor out(dtype, shape);
    Runner({}, {out}).launch(
        [=] { std::memset(out.mutable_data(), 0, out.size() * itemsize(dtype)); });
    return out;
  });
  m.def("reshape", [](Tensor x, Shape shape) { return x.reshape(shape); });
  m.def("reverse_each", [](std::vector<Tensor> tensors) {
    for (Tensor &tensor : tensors) tensor = reversed(tensor);
    return tensors;
  });
  m.def("twice", [](Tensor x) {
    Tensor y = reversed(x);
    return std::tuple(y, y, x);
  });
  m.def("clear", [](Tensor x) {
    Runner({}, {x}).launch([=] { std::fill_n(x.mutable_data<double>(), x.size(), 0); });
  });
  m.def(
      "check", [](Tensor x, std::string kind) { Runner({x}, {}).launch([=] { raise(kind); }); },
      arg("x"), arg("kind") = "range");
  m.def("endless", [](Tensor x) {
    Runner({x}, {}).launch([] {
      for (;;) parallel_for(64, 1, [](int64_t, int64_t) { std::this_thread::yield(); });
    });
  });
  m.def("softmax_of_reversed", [](Tensor x) {
    Tensor y = reversed(x), out(x.dtype(), x.shape());
    Runner({y}, {out}).launch_aclnn("aclnnSoftmax", y, -1, out);
    return reversed(out);
  });
}
