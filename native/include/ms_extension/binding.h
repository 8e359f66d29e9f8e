// The few names of pybind11 that an extension uses to list its functions.
#pragma once

#include <opsmith/extension.h>

namespace pybind11 {

using opsmith::arg;
using opsmith::kw_only;
using module = opsmith::Module;
using module_ = opsmith::Module;
using object = opsmith::detail::Results;

constexpr std::nullopt_t none() { return std::nullopt; }

namespace literals {
inline arg operator""_a(const char *name, size_t) { return arg(name); }
}  // namespace literals

}  // namespace pybind11

namespace py = pybind11;

#define PYBIND11_MODULE(name, variable) OPSMITH_MODULE(variable)
