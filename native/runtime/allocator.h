// Memory for outputs and workspaces. Large blocks are kept for reuse, since the page faults of a
// fresh one can cost more than the operator that fills it.
#pragma once

#include <cstddef>

namespace opsmith {

// Beyond this many bytes of free blocks, the least recently freed go back to the system.
constexpr size_t kMaxRetainedBytes = size_t{256} << 20;

// Aligned to OPSMITH_ALIGNMENT. Null if there is no memory.
void *allocate(size_t bytes);
void deallocate(void *block, size_t bytes);

size_t retained_bytes();

}  // namespace opsmith
