// Launches on memory that records who is still to read and write it.
#pragma once

#include <memory>
#include <vector>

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
  void add(std::shared_ptr<Memory> memory, Use use);

  static void enqueue(std::unique_ptr<Launch> launch, Stream &stream);

  // On the host it may run without a stream: fill in `after` and `sources`, wait for them, and run.
  void find_dependencies();
  opsmith_status run_here(opsmith_checkpoint checkpoint, opsmith_error *error);

 private:
  struct Operand {
    std::shared_ptr<Memory> memory;
    Use use;
  };

  opsmith_status run(void *device_stream, opsmith_checkpoint, opsmith_error *) override;

  Device &device_;
  std::vector<opsmith_scalar> scalars_;
  std::vector<Operand> operands_;
  std::vector<Block> scratch_;
};

}  // namespace opsmith
