#include "scratch.h"

#include <opsmith/opsmith.h>

#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

namespace opsmith {
namespace {

struct Block {
  std::unique_ptr<void, void (*)(void *)> start{nullptr, std::free};
  size_t bytes = 0;
};

thread_local std::vector<Block> blocks;
thread_local size_t taken = 0;  // the blocks before this one are in use

}  // namespace

void *take_scratch(size_t bytes) try {
  if (taken == blocks.size()) blocks.emplace_back();
  Block &block = blocks[taken];
  if (block.bytes < bytes) {
    bytes = (bytes + OPSMITH_ALIGNMENT - 1) & -size_t{OPSMITH_ALIGNMENT};
    void *larger = std::aligned_alloc(OPSMITH_ALIGNMENT, bytes);
    if (!larger) return nullptr;
    block.start.reset(larger);
    block.bytes = bytes;
  }
  ++taken;
  return block.start.get();
} catch (const std::bad_alloc &) {
  return nullptr;
}

ScratchScope::ScratchScope() : taken_(taken), before_(taken) {}

}  // namespace opsmith
