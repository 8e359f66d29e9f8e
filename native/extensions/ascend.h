// An Ascend NPU, through aclrt*. This has run only against our host library, never on an NPU.
#pragma once

#include "acl_api.h"
#include "runtime/device.h"

namespace opsmith {

// Initialises the library, and says how many devices it has.
int count_ascend_devices(const AclApi &api);

// Call it once for each device.
Device &open_ascend_device(const AclApi &api, int index);

}  // namespace opsmith
