// MindSpore's API for PyNative extensions, over opsmith/extension.h. The manual's page on aclnn
// lists what is covered.
#pragma once

// Sources count on MindSpore's headers to have included these.
#include <algorithm>
#include <map>
#include <utility>

#include "acl/acl.h"
#include "binding.h"
#include "log.h"
#include "runner.h"
#include "scalar.h"
#include "tensor.h"
