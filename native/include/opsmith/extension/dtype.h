// Element types.
#pragma once

#include <cstring>
#include <iosfwd>
#include <type_traits>

#include "call.h"

namespace opsmith {
inline namespace api {

enum class DType : int32_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,
  Complex128
};

inline int64_t itemsize(DType dtype) { return opsmith_dtype_size(static_cast<int32_t>(dtype)); }
inline std::string to_string(DType dtype) { return opsmith_dtype_name(static_cast<int>(dtype)); }

namespace detail {

template <class To, class From>
To same_bits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// So that std::complex needs no header here.
template <class T, class = void>
constexpr bool is_complex = false;
template <class T>
constexpr bool is_complex<T, std::void_t<decltype(std::declval<T>().imag())>> = true;

}  // namespace detail

// The 16-bit floats are storage types: they convert to and from float, rounding to nearest even.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  BFloat16(float value) {
    auto wide = detail::same_bits<uint32_t>(value);
    bool is_nan = (wide & 0x7FFFFFFF) > 0x7F800000;
    bits =
        static_cast<uint16_t>((is_nan ? wide | 0x400000 : wide + 0x7FFF + (wide >> 16 & 1)) >> 16);
  }
  operator float() const { return detail::same_bits<float>(uint32_t{bits} << 16); }
};

struct Float16 {
  uint16_t bits;

  Float16() = default;
  Float16(float value) {
    using detail::same_bits;
    uint32_t wide = same_bits<uint32_t>(value), size = wide & 0x7FFFFFFF;
    uint32_t normal = (size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13;
    // Adding a half leaves the subnormal's digits, rounded, in the lowest bits.
    uint32_t subnormal = same_bits<uint32_t>(same_bits<float>(size) + 0.5f) - 0x3F000000;
    uint32_t finite = size >= 0x47800000 ? 0x7C00 : size >= 0x38800000 ? normal : subnormal;
    bits = static_cast<uint16_t>((wide >> 16 & 0x8000) | (size > 0x7F800000 ? 0x7E00 : finite));
  }
  operator float() const {
    using detail::same_bits;
    uint32_t size = bits & 0x7FFFu, shifted = size << 13;
    uint32_t subnormal = same_bits<uint32_t>(static_cast<float>(size) * 0x1p-24f);
    uint32_t finite = size >= 0x400 ? shifted + 0x38000000 : subnormal;
    return same_bits<float>((bits & 0x8000u) << 16 |
                            (size >= 0x7C00 ? shifted | 0x7F800000 : finite));
  }
};

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::Bool;
  } else if constexpr (std::is_integral_v<T>) {
    return DType((std::is_signed_v<T> ? OPSMITH_INT8 : OPSMITH_UINT8) + __builtin_ctz(sizeof(T)));
  } else if constexpr (std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>) {
    return std::is_same_v<T, Float16> ? DType::Float16 : DType::BFloat16;
  } else if constexpr (detail::is_complex<T>) {
    return sizeof(T) == 8 ? DType::Complex64 : DType::Complex128;
  } else {
    static_assert(std::is_same_v<T, float> || std::is_same_v<T, double>, "no dtype has this type");
    return sizeof(T) == 4 ? DType::Float32 : DType::Float64;
  }
}

// Calls `function` with a zero of whichever of `Types` is `dtype`.
template <class... Types, class Function>
void dispatch(DType dtype, Function &&function) {
  if (((dtype == dtype_of<Types>() && (function(Types()), true)) || ...)) return;
  std::string known;
  for (DType each : {dtype_of<Types>()...}) known += (known.empty() ? "" : ", ") + to_string(each);
  throw TypeError("expected one of " + known + ", got " + to_string(dtype));
}

// A number of any kind. An aclnn operator receives it as an aclScalar.
class Scalar {
 public:
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Scalar(T value) {
    if constexpr (std::is_floating_point_v<T>) {
      real_.real = value;
    } else {
      dtype_ = std::is_same_v<T, bool> ? DType::Bool : DType::Int64;
      real_.integer = static_cast<int64_t>(value);
    }
  }
  Scalar(double real, double imag) : dtype_(DType::Complex128), imag_(imag) { real_.real = real; }

  // Bool, Int64, Float64 or Complex128.
  DType dtype() const { return dtype_; }
  template <class T>
  T to() const {
    return dtype_ <= DType::Int64 ? static_cast<T>(real_.integer) : static_cast<T>(real_.real);
  }
  double imag() const { return imag_; }

 private:
  DType dtype_ = DType::Float64;
  opsmith_scalar real_{};
  double imag_ = 0;
};

}  // namespace api
}  // namespace opsmith
