#include "allocator.h"

#include <opsmith/opsmith.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

namespace opsmith {
namespace {

constexpr size_t kSmallestPooled = 64 << 10;  // below this, malloc is a good pool already
constexpr size_t kHugePage = 2 << 20;
constexpr size_t kMaxBlocks = 256;

struct Block {
  void *start;
  size_t bytes;
};

std::mutex mutex;
Block free_blocks[kMaxBlocks];  // oldest first
size_t free_count = 0, free_bytes = 0;

[[maybe_unused]] const int fork_handler =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

Block take(size_t position) {
  Block block = free_blocks[position];
  std::copy(free_blocks + position + 1, free_blocks + free_count--, free_blocks + position);
  free_bytes -= block.bytes;
  return block;
}

void shrink_to(size_t bytes, size_t count) {
  while (free_bytes > bytes || free_count > count) {
    Block oldest = take(0);
    munmap(oldest.start, oldest.bytes);
  }
}

void *map(size_t bytes) {
  size_t slack = bytes >= kHugePage ? kHugePage : 0;
  void *mapped =
      mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  if (!slack) return mapped;
  size_t lead = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  char *start = static_cast<char *>(mapped) + lead;
  if (lead) munmap(mapped, lead);
  munmap(start + bytes, slack - lead);
  madvise(start, bytes, MADV_HUGEPAGE);
  return start;
}

}  // namespace

void *allocate(size_t bytes) {
  if (bytes < kSmallestPooled) {
    return std::aligned_alloc(OPSMITH_ALIGNMENT, (bytes | (OPSMITH_ALIGNMENT - 1)) + 1);
  }
  if (bytes >> 62) return nullptr;
  bytes = size_class(bytes);
  std::lock_guard lock(mutex);
  for (size_t position = free_count; position--;) {
    if (free_blocks[position].bytes == bytes) return take(position).start;
  }
  if (void *block = map(bytes)) return block;
  shrink_to(0, 0);
  return map(bytes);
}

void deallocate(void *block, size_t bytes) {
  if (bytes < kSmallestPooled) return std::free(block);
  bytes = size_class(bytes);
  if (bytes > kMaxRetainedBytes) {
    munmap(block, bytes);
    return;
  }
  std::lock_guard lock(mutex);
  shrink_to(kMaxRetainedBytes - bytes, kMaxBlocks - 1);
  free_blocks[free_count++] = {block, bytes};
  free_bytes += bytes;
}

size_t retained_bytes() {
  std::lock_guard lock(mutex);
  return free_bytes;
}

}  // namespace opsmith
