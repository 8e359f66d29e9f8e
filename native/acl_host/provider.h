// How the host library gets code for its operators. It is private: Opsmith is the provider.
#pragma once

#include <opsmith/opsmith.h>

#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace opsmith::acl {

// An aclScalar is an input of rank 0.
struct Request {
  const char *name;
  std::vector<std::optional<opsmith_layout>> inputs, outputs;
  std::vector<int64_t> constants;
};

struct Specialisation {
  std::shared_ptr<opsmith_operator> op;  // takes the tensors that are present
  // Pairs of an input and an output, numbered together, that may be the same view.
  std::vector<std::pair<int, int>> in_place;
};

struct Provider {
  // The code must serve any sizes, and any strides of the same layout class.
  opsmith_status (*specialise)(const Request &, Specialisation *, opsmith_error *);
  opsmith_checkpoint (*checkpoint)();  // the calling thread's
};

}  // namespace opsmith::acl

#pragma GCC visibility push(default)
extern "C" {

void opsmith_acl_set_provider(const opsmith::acl::Provider *provider);

// The kinds of a built-in operator's parameters, as AclArguments names them, or null. A tensor
// that it writes is an O.
const char *opsmith_acl_parameter_kinds(const char *name);

// How many tensors an executor has, absent ones included, or -1 if it is not the host library's.
int opsmith_acl_count_tensors(const struct aclOpExecutor *executor);

// For tests of the Ascend path: from now on there are this many devices, whose memory the host
// cannot touch, and CANN's rules on contexts and kinds of memory are enforced.
void opsmith_acl_imitate_devices(int count);
}
#pragma GCC visibility pop
