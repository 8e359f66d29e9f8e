// Running an aclnn operator, through a cache of its executors.
//
// Stage one needs addresses, which plan never sees, so both stages run in launch.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "acl_api.h"
#include "runtime/device.h"
#include "runtime/layout.h"

namespace opsmith {

// These are never destroyed.
struct AclnnOperator {
  std::string name;
  const AclApi &api;
  void *stage_one, *stage_two;
  // Of our host library's own operators: the kinds of their parameters. They take any strides.
  const char *kinds = nullptr;
};

class AclnnFinder {
 public:
  virtual ~AclnnFinder() = default;
  // Throws a Refusal if there is no such operator.
  virtual const AclnnOperator &find(std::string_view name) = 0;
};

struct AclnnArguments {
  const opsmith_scalar *words, *end;
  const View *tensors;
  const bool *written;
  int tensor_count;
};

// What must outlive a launch on a device. An executor that the cache evicts lives until no
// launch holds it.
struct AclnnLaunch {
  std::shared_ptr<void> executor;
  Block workspace;
};

// Throws a Refusal.
void run_aclnn(const AclnnOperator &op, const AclnnArguments &arguments, void *stream,
               AclnnLaunch &launch);

struct AclnnCacheInfo {
  size_t hits, misses, size, capacity;
};

AclnnCacheInfo aclnn_cache_info();
void resize_aclnn_cache(size_t capacity);

}  // namespace opsmith
