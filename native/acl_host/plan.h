// Stage one of a built-in operator: its arguments, and the code that will serve them.
#pragma once

#include <functional>

#include "objects.h"
#include "provider.h"
#include "runtime/status.h"

namespace opsmith::acl {

// It is immutable once prepared. Methods throw an Error.
class Plan {
 public:
  // A tensor parameter, or a member of a list. Handles are only ever compared.
  struct Place {
    const aclTensor *handle;  // null if it is absent
    const aclTensorList *list;
    size_t parameter, member;
    bool is_output;
    std::shared_ptr<void *> address;
  };

  explicit Plan(const char *name) : request_{name, {}, {}, {}} {}

  // Give inputs and outputs in the order of the operator's parameters.
  Plan &input(const aclTensor *tensor, const char *name) {
    return add(&required(tensor, name), name, false);
  }
  Plan &output(const aclTensor *tensor, const char *name) {
    return add(&required(tensor, name), name, true);
  }
  Plan &optional_input(const aclTensor *tensor, const char *name) {
    return add(tensor, name, false);
  }
  Plan &optional_output(const aclTensor *tensor, const char *name) {
    return add(tensor, name, true);
  }
  // The first input is the output too.
  Plan &in_place();
  Plan &inputs(const aclTensorList *list, const char *name);
  Plan &input(const aclScalar *scalar, const char *name);
  // Code is specialised on constants, and not on scalars.
  Plan &constant(int64_t value);
  Plan &constants(const aclIntArray *values, const char *name);
  Plan &scalar(int64_t value);
  Plan &scalar(double value);

  void prepare();
  uint64_t workspace_size() const { return executor_->workspace_size; }
  const std::vector<Place> &places() const { return places_; }

  // `addresses` follow the places.
  void run(void *const *addresses, void *workspace, aclrtStream stream) const;

 private:
  struct Operand {
    const char *name;
    int32_t dtype;
    std::vector<int64_t> shape, strides;
    int64_t offset, bytes;  // where it starts in its storage, and how far it reaches from there
    int place;              // -1 for a scalar
    aclScalar value;

    opsmith_layout layout() const;
  };

  Plan &add(const aclTensor *tensor, const char *name, bool is_output);
  void add_operand(std::unique_ptr<Operand> operand, bool is_output);
  const Specialisation &specialise();

  Request request_;
  std::vector<Place> places_;
  size_t parameter_count_ = 0;
  std::vector<std::unique_ptr<Operand>> inputs_, outputs_;
  std::vector<opsmith_scalar> scalars_;
  Specialisation code_;
  std::unique_ptr<opsmith_executor, Release> executor_;
};

// Stage one. `describe` fills the plan in.
aclnnStatus make_executor(const char *name, const std::function<void(Plan &)> &describe,
                          uint64_t *workspace_size, aclOpExecutor **executor);
// Stage two.
aclnnStatus run_executor(const char *name, void *workspace, uint64_t workspace_size,
                         aclOpExecutor *executor, aclrtStream stream);

}  // namespace opsmith::acl
