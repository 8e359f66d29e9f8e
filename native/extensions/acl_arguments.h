// The arguments of one call of stage one, as objects of the aclnn library. It owns them.
#pragma once

#include <functional>
#include <list>
#include <vector>

#include "acl_api.h"
#include "dynamic_call.h"
#include "runtime/layout.h"

namespace opsmith {

class AclArguments {
 public:
  explicit AclArguments(const AclApi &api) : api_(api) {}
  AclArguments(const AclArguments &) = delete;
  ~AclArguments();

  // Converts the next value, and moves past it and its tensors. Gives its kind, as one of the
  // letters that `kind_name` knows.
  char add(const opsmith_scalar *&next, const View *&tensors);

  DynamicCall call;
  // In the order in which aclSetTensorAddr counts them; null for one that is absent.
  std::vector<aclTensor *> tensors;

 private:
  char add_list(const opsmith_scalar *&next, const View *&views);
  aclTensor *make_tensor(const View &view);
  aclScalar *make_scalar(const opsmith_scalar *words);
  template <class Handle>
  Handle *own(Handle *handle, aclnnStatus (*destroy)(const Handle *));

  const AclApi &api_;
  std::vector<std::function<void()>> destructors_;
  std::list<std::string> strings_;
};

const char *kind_name(char kind);

}  // namespace opsmith
