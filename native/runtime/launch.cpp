#include "launch.h"

#include <algorithm>

#include "small_vector.h"

namespace opsmith {

std::vector<EventPtr> Memory::pending() const {
  std::vector<EventPtr> events = reads;
  if (write) events.push_back(write);
  return events;
}

void Memory::forget_failure() {
  if (write && write->is_over()) write = nullptr;
}

Launch::Launch(Device &device, const opsmith_scalar *scalars, const opsmith_scalar *end)
    : device_(device), scalars_(scalars, end) {
  operands_.reserve(4);
}

void Launch::add(std::shared_ptr<Memory> memory, Use use) {
  operands_.push_back({std::move(memory), use});
}

void Launch::find_dependencies() {
  for (const auto &[memory, use] : operands_) {
    if (!memory) continue;
    const EventPtr &write = memory->write;
    if (write && use != Use::kOverwrite && (!write->is_over() || write->failure())) {
      sources.push_back(write);
    }
    if (use < Use::kUpdate) continue;
    for (EventPtr &event : memory->pending()) {
      if (!event->is_over()) after.push_back(std::move(event));
    }
  }
}

void Launch::enqueue(std::unique_ptr<Launch> launch, Stream &stream) {
  launch->find_dependencies();
  std::vector<Operand> operands = launch->operands_;  // the launch may be gone at any moment
  EventPtr event = stream.submit(std::move(launch));
  auto is_superseded = [&](const EventPtr &read) {
    return read->shares_stream(*event) || read->is_over();
  };
  for (const auto &[memory, use] : operands) {
    if (!memory) continue;
    auto &reads = memory->reads;
    if (use >= Use::kUpdate) {
      memory->write = event;
      reads.clear();
    } else {
      reads.erase(std::remove_if(reads.begin(), reads.end(), is_superseded), reads.end());
      reads.push_back(event);
    }
  }
}

opsmith_status Launch::run_here(opsmith_checkpoint checkpoint, opsmith_error *error) {
  return reporting(error, [&] { return run(nullptr, checkpoint, error); });
}

opsmith_status Launch::run(void *device_stream, opsmith_checkpoint checkpoint,
                           opsmith_error *error) {
  SmallVector<void *, 16> addresses;
  for (const auto &[memory, use] : operands_) {
    addresses.push_back(memory ? memory->data() : nullptr);
    if (use != Use::kReadCopy) continue;
    addresses.back() = scratch_.emplace_back(device_, memory->bytes()).data();
    device_.copy(addresses.back(), memory->data(), memory->bytes(), Device::Route::kWithin,
                 device_stream);
  }
  size_t bytes = executor->workspace_size;
  opsmith_launch_args args{OPSMITH_INIT(opsmith_launch_args),
                           addresses.data(),
                           addresses.end() - executor->output_count,
                           scalars_.data(),
                           bytes ? scratch_.emplace_back(device_, bytes).data() : nullptr,
                           device_stream,
                           checkpoint};
  return executor->launch(executor.get(), &args, error);
}

}  // namespace opsmith
