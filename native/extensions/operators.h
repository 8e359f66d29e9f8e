// Foreign operators behind the two-stage interface. Their scalars are the words of module.h.
#pragma once

#include <opsmith/module.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "aclnn.h"

namespace opsmith {

// A function of a module, which is never unloaded.
opsmith_operator *make_module_operator(const opsmith_function &function,
                                       std::shared_ptr<AclnnFinder> finder);

// An aclnn operator with no C++ around it.
struct Binding {
  // The first three are those of opsmith_access.
  enum Role { kInput, kUpdated, kMaybeUpdated, kOutput };

  struct Parameter {
    Role role;
    std::string type;
  };

  // The outputs for some arguments, as words of the same kind: `T`, `?` or `[`, for each.
  struct Outputs {
    std::vector<opsmith_scalar> words;
    std::vector<std::pair<int32_t, std::vector<int64_t>>> tensors;  // dtypes and shapes
    bool is_tuple;
  };

  std::string name;
  std::vector<Parameter> parameters;  // of stage one, but for its last two
  // It is asked once for each set of shapes, dtypes and other arguments. It may throw a Refusal.
  std::function<Outputs(const opsmith_plan_args &)> infer;
};

opsmith_operator *make_bound_operator(Binding binding, std::shared_ptr<AclnnFinder> finder);

}  // namespace opsmith
