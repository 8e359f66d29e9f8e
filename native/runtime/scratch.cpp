#include "scratch.h"

#include <vector>

#include "device.h"

namespace opsmith {
namespace {

constexpr size_t kMostKeptBytes = 4 << 20;  // in one block

thread_local std::vector<Block> blocks;
thread_local size_t taken = 0;  // the blocks before this one are in use

}  // namespace

void *take_scratch(size_t bytes) try {
  if (taken == blocks.size()) blocks.emplace_back();
  Block &block = blocks[taken];
  if (!block.data() || block.bytes() < bytes) block = Block(Device::host(), bytes);
  ++taken;
  return block.data();
} catch (const std::exception &) {
  return nullptr;
}

ScratchScope::ScratchScope() : taken_(taken), before_(taken) {}

void ScratchScope::give_back() {
  while (taken_ > before_) {
    if (Block &block = blocks[--taken_]; block.bytes() > kMostKeptBytes) block = Block();
  }
}

}  // namespace opsmith
