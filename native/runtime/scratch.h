// Memory for the large arrays of generated code, which a caller's stack may have no room for.
// Each thread keeps its small blocks for reuse until it ends. Large ones go back to the pool.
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
  ~ScratchScope() {
    if (taken_ > before_) give_back();
  }
  ScratchScope(const ScratchScope &) = delete;

 private:
  void give_back();

  size_t &taken_, before_;
};

}  // namespace opsmith
