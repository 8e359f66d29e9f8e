// MindSpore's boxed numbers, which an aclnn operator receives as aclScalars.
#pragma once

#include <opsmith/extension.h>

#include <memory>

namespace mindspore {

using Scalar = opsmith::Scalar;
using ScalarPtr = std::shared_ptr<Scalar>;

template <class T>
struct Imm : Scalar {
  explicit Imm(T value) : Scalar(value) {}
  T value() const { return to<T>(); }
};

using BoolImm = Imm<bool>;
using Int32Imm = Imm<int32_t>;
using Int64Imm = Imm<int64_t>;
using FP32Imm = Imm<float>;
using FP64Imm = Imm<double>;

}  // namespace mindspore

template <class T>
struct opsmith::detail::Codec<std::shared_ptr<T>,
                              std::enable_if_t<std::is_base_of_v<opsmith::Scalar, T>>> {
  static constexpr char letter = 'S';
  static mindspore::ScalarPtr read(Reader &reader) {
    return std::make_shared<Scalar>(Codec<Scalar>::read(reader));
  }
  static void write(Writer &writer, const std::shared_ptr<T> &value) {
    if (value) return Codec<Scalar>::write(writer, *value);
    writer.words.end()[-1].integer = '?';
    writer.put(letter);
  }
};
