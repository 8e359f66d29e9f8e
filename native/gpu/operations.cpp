#include "operations.h"

#include <opsmith/opsmith.h>

#include <cmath>
#include <cstring>
#include <map>

namespace opsmith {
namespace {

template <class T>
T value_of(int64_t bits) {
  T value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
int64_t bits_of(T value) {
  int64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

// A float that is out of range gives anything: the program then discards the result.
template <class To, class From>
To converted(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    auto lowest = static_cast<From>(std::numeric_limits<To>::min());
    if (!(value > lowest && value < static_cast<From>(std::numeric_limits<To>::max()))) return 0;
  }
  return static_cast<To>(value);
}

uint64_t power(uint64_t base, uint64_t exponent) {
  return exponent ? (exponent & 1 ? base : 1) * power(base * base, exponent >> 1) : 1;
}

using Operations = std::map<std::string, Operation>;

#define OPSMITH_OPERATION(name, ...)                                                        \
  all[name + suffix] = [](const int64_t *x) {                                               \
    [[maybe_unused]] T a = value_of<T>(x[0]), b = value_of<T>(x[1]), c = value_of<T>(x[2]); \
    return bits_of(__VA_ARGS__);                                                            \
  };

template <class T>
void define(Operations &all, const std::string &suffix) {
  // Signed numbers would not wrap.
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  OPSMITH_OPERATION("add", Wrapping(a) + Wrapping(b))
  OPSMITH_OPERATION("sub", Wrapping(a) - Wrapping(b))
  OPSMITH_OPERATION("mul", Wrapping(a) * Wrapping(b))
  OPSMITH_OPERATION("neg", -Wrapping(a))
  OPSMITH_OPERATION("lt", a < b)
  OPSMITH_OPERATION("le", a <= b)
  OPSMITH_OPERATION("eq", a == b)
  OPSMITH_OPERATION("ne", a != b)
  OPSMITH_OPERATION("select", x[0] ? x[1] : x[2])
  OPSMITH_OPERATION("bitcast", x[0])
  OPSMITH_OPERATION("as_i", converted<int64_t>(a))
  OPSMITH_OPERATION("as_u", converted<uint64_t>(a))
  OPSMITH_OPERATION("as_s", converted<float>(a))
  OPSMITH_OPERATION("as_d", converted<double>(a))
  if constexpr (std::is_integral_v<T>) {
    OPSMITH_OPERATION("and", a & b)
    OPSMITH_OPERATION("or", a | b)
    OPSMITH_OPERATION("xor", a ^ b)
    OPSMITH_OPERATION("not", ~a)
    OPSMITH_OPERATION("shl", Wrapping(a) << (b & 63))
    OPSMITH_OPERATION("shr", a >> (b & 63))
    OPSMITH_OPERATION("min", std::min(a, b))
    OPSMITH_OPERATION("max", std::max(a, b))
    OPSMITH_OPERATION("quotient", !b || (std::is_signed_v<T> && b == T(-1)) ? T(0) : a / b)
    OPSMITH_OPERATION("pow", power(a, std::max<T>(b, 0)))
  } else {
    OPSMITH_OPERATION("div", a / b)
    OPSMITH_OPERATION("abs", std::fabs(a))
    OPSMITH_OPERATION("sqrt", std::sqrt(a))
    OPSMITH_OPERATION("floor", std::floor(a))
    OPSMITH_OPERATION("ceil", std::ceil(a))
    OPSMITH_OPERATION("trunc", std::trunc(a))
    OPSMITH_OPERATION("round", std::rint(a))
    OPSMITH_OPERATION("copysign", std::copysign(a, b))
    OPSMITH_OPERATION("fma", std::fma(a, b, c))
    OPSMITH_OPERATION("muladd", std::fma(a, b, c))
    // These come after whether they are needed, and the result if they are not.
    OPSMITH_OPERATION("sin", x[0] ? std::sin(c) : b)
    OPSMITH_OPERATION("cos", x[0] ? std::cos(c) : b)
    OPSMITH_OPERATION("tan", x[0] ? std::tan(c) : b)
    OPSMITH_OPERATION("fmod", x[0] ? std::fmod(c, value_of<T>(x[3])) : b)
  }
}

}  // namespace

Operation find_operation(const std::string &name) {
  static const Operations all = [] {
    Operations made;
    define<int64_t>(made, ".i");
    define<uint64_t>(made, ".u");
    define<float>(made, ".s");
    define<double>(made, ".d");
    return made;
  }();
  auto found = all.find(name);
  return found == all.end() ? nullptr : found->second;
}

int64_t wrapped(int64_t value, int32_t dtype) {
  if (dtype == OPSMITH_BOOL) return value & 1;
  int spare = 64 - 8 * opsmith_dtype_size(dtype);
  uint64_t top = static_cast<uint64_t>(value) << spare;
  return dtype < OPSMITH_UINT8 ? static_cast<int64_t>(top) >> spare : top >> spare;
}

}  // namespace opsmith
