// Calls a C function whose parameters are known only at run time.
//
// On Linux, x86-64 and AArch64 both pass integers in one set of registers, floats in another, and
// whatever is left in 8-byte stack slots, in order; a callee ignores what it does not expect. So
// one signature serves for every function.
//
// libffi would do this, but neither Python nor the cffi wheel comes with its headers. To borrow
// their copies we would have to retype its structs and constants for each CPU, and the native
// tests, which run without Python, would have no copy to borrow.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

namespace opsmith {

class DynamicCall {
 public:
  static constexpr int kMaxArguments = 64;

  void add_integer(int64_t value) {
    (integer_count_ < kIntegerRegisters ? integers_[integer_count_++] : stack_[slots_++]) = value;
  }
  void add_pointer(const void *value) { add_integer(reinterpret_cast<intptr_t>(value)); }

  template <class Float>
  void add_float(Float value) {
    void *place = &stack_[slots_];
    float_count_ < kFloatRegisters ? void(place = &floats_[float_count_++]) : void(++slots_);
    std::memcpy(place, &value, sizeof value);
  }

  int32_t operator()(void *function) const {
    return call(function, std::make_index_sequence<kIntegerRegisters>(),
                std::make_index_sequence<kFloatRegisters>(),
                std::make_index_sequence<kMaxArguments>());
  }

 private:
#if defined(__x86_64__)
  static constexpr int kIntegerRegisters = 6;
#else
  static constexpr int kIntegerRegisters = 8;
#endif
  static constexpr int kFloatRegisters = 8;

  template <class T, size_t>
  using Each = T;

  template <size_t... I, size_t... F, size_t... S>
  int32_t call(void *function, std::index_sequence<I...>, std::index_sequence<F...>,
               std::index_sequence<S...>) const {
    using Function = int32_t (*)(Each<int64_t, I>..., Each<double, F>..., Each<int64_t, S>...);
    return reinterpret_cast<Function>(function)(integers_[I]..., floats_[F]..., stack_[S]...);
  }

  int64_t integers_[kIntegerRegisters] = {}, stack_[kMaxArguments] = {};
  double floats_[kFloatRegisters] = {};
  int integer_count_ = 0, float_count_ = 0, slots_ = 0;
};

}  // namespace opsmith
