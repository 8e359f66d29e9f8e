// What the host library's operators need of its devices and streams. These throw an Error.
#pragma once

#include <functional>

#include "objects.h"

namespace opsmith::acl {

// The context that this thread has set, if devices are being imitated.
void require_context();

// Where the host finds `bytes` at an address. `stream` says whether it must be a device's.
char *reach(const void *address, size_t bytes, aclrtStream stream);

// Queues `work`, which may throw an Error, on a stream that is not null.
void enqueue(aclrtStream stream, std::function<void()> work);

}  // namespace opsmith::acl
