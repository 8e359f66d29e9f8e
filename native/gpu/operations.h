// The primitive operations of the IR, on the bits of their operands.
#pragma once

#include <cstdint>
#include <string>

namespace opsmith {

using Operation = int64_t (*)(const int64_t *operands);

// A name is as in "add.i": the operands are signed (i), unsigned (u), float32 (s) or float64 (d).
// Null if there is no such operation.
Operation find_operation(const std::string &name);

// Wraps to an integer dtype, or a bool.
int64_t wrapped(int64_t value, int32_t dtype);

}  // namespace opsmith
