// Memory for the large arrays of generated code, which a caller's stack may have no room for.
// Each thread keeps its blocks for reuse, and frees them when it ends.
#pragma once

#include <cstddef>

namespace opsmith {

// Aligned to OPSMITH_ALIGNMENT, and valid until this thread's innermost `ScratchScope` ends. Null
// if there is no memory.
void *take_scratch(size_t bytes);

// Scopes nest, as when a launch runs a task, or a signal's handler calls another operator.
class ScratchScope {
 public:
  ScratchScope();
  ~ScratchScope() { taken_ = before_; }
  ScratchScope(const ScratchScope &) = delete;

 private:
  size_t &taken_, before_;
};

}  // namespace opsmith
