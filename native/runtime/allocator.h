// Memory for outputs and workspaces. Large blocks are kept for reuse, since the page faults of a
// fresh one can cost more than the operator that fills it.
#pragma once

#include <cstddef>

namespace opsmith {

// Beyond this many bytes of free blocks, the least recently freed go back to the system.
constexpr size_t kMaxRetainedBytes = size_t{256} << 20;

// Eight classes to each doubling, so that tensors of nearly one size share blocks. From 8 bytes.
inline size_t size_class(size_t bytes) {
  size_t step = size_t{1} << (60 - __builtin_clzll(bytes));
  return (bytes + step - 1) & -step;
}

// Aligned to OPSMITH_ALIGNMENT. Null if there is no memory.
void *allocate(size_t bytes);
void deallocate(void *block, size_t bytes);

size_t retained_bytes();

}  // namespace opsmith
