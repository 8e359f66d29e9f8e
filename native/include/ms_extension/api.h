// The earlier name of all.h.
#pragma once

#include "all.h"
