// Launches on memory that records who is still to read and write it.
#pragma once

#include <memory>
#include <vector>

#include "small_vector.h"
#include "stream.h"

namespace opsmith {

// A tensor's data. One thread at a time may touch its events; streams' threads never do.
struct Memory : Block {
  using Block::Block;

  // All that is queued on it.
  std::vector<EventPtr> pending() const;
  // For when it has been overwritten, but not by a stream.
  void forget_failure();

  EventPtr write;               // the last, whose failure leaves the data worthless
  std::vector<EventPtr> reads;  // since then, the last on each stream
};

class Launch final : public Task {
 public:
  enum class Use {
    kRead,
    kReadCopy,  // it is also written, and the launch must see it as it was
    kUpdate,
    kOverwrite
  };

  Launch(Device &device, const opsmith_scalar *scalars, const opsmith_scalar *end);

  std::unique_ptr<opsmith_executor, Release> executor;

  // Give the tensors and then the outputs, in order. An output may be null if it is a tensor.
  void add(std::shared_ptr<Memory> memory, Use use, ptrdiff_t offset = 0);
  std::shared_ptr<Memory> workspace;  // unless it is given, `run` allocates it
  opsmith_allocator allocator{};      // A launch that needs one must run here.

  static void enqueue(std::unique_ptr<Launch> launch, Stream &stream);

  // It may run on the caller's thread: fill in `after` and `sources`, wait for them, and run.
  void find_dependencies();
  // Unless it `waits`, it may leave the work queued, if that needs nothing of ours to stay alive.
  opsmith_status run_here(void *device_stream, bool waits, opsmith_checkpoint, opsmith_error *);

 private:
  struct Operand {
    std::shared_ptr<Memory> memory;
    Use use;
    ptrdiff_t offset;
  };

  opsmith_status run(void *device_stream, opsmith_checkpoint, opsmith_error *) override;
  opsmith_status finish(opsmith_error *error) override;

  Device &device_;
  std::vector<opsmith_scalar> scalars_;
  std::vector<Operand> operands_;
  std::vector<Block> scratch_;
  SmallVector<void *, 16> addresses_;
  opsmith_launch_args args_;
};

}  // namespace opsmith
