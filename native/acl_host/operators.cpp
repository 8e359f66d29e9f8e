// The host library's operators. What they compute is in src/opsmith/extensions/served.py, whose
// functions take the inputs, the outputs and the constants in the order given here.
#include <map>
#include <string_view>

#include "plan.h"

using namespace opsmith::acl;

namespace {

using Tensor = const aclTensor *;

std::map<std::string_view, const char *> &parameter_kinds() {
  static auto *kinds = new std::map<std::string_view, const char *>;
  return *kinds;
}

[[noreturn]] void refuse(const char *message) { throw Error{ACLNN_ERR_PARAM_INVALID, message}; }

void require_dtype(Tensor out, aclDataType dtype) {
  if (out->dtype != dtype) refuse("out must have the dtype that is asked for");
}

}  // namespace

const char *opsmith_acl_parameter_kinds(const char *name) {
  auto found = parameter_kinds().find(name);
  return found == parameter_kinds().end() ? nullptr : found->second;
}

#define OPSMITH_UNWRAP(...) __VA_ARGS__

// Defines both stages. The last argument fills in `plan`.
#define OPSMITH_OPERATOR(name, kinds, parameters, ...)                                            \
  static const char *const name##Name =                                                           \
      parameter_kinds().emplace(#name, kinds).first->first.data();                                \
  aclnnStatus name##GetWorkspaceSize(OPSMITH_UNWRAP parameters, uint64_t *workspaceSize,          \
                                     aclOpExecutor **executor) {                                  \
    return make_executor(name##Name, [&](Plan &plan) __VA_ARGS__, workspaceSize, executor);       \
  }                                                                                               \
  aclnnStatus name(void *workspace, uint64_t size, aclOpExecutor *executor, aclrtStream stream) { \
    return run_executor(name##Name, workspace, size, executor, stream);                           \
  }

// clang-format off
OPSMITH_OPERATOR(aclnnArgMin, "TiiO", (Tensor self, int64_t dim, bool keepdim, aclTensor *out), {
  plan.input(self, "self").output(out, "out").constant(dim).constant(keepdim);
})

OPSMITH_OPERATOR(aclnnAdd, "TTSO",
                 (Tensor self, Tensor other, const aclScalar *alpha, aclTensor *out), {
  plan.input(self, "self").input(other, "other").input(alpha, "alpha").output(out, "out");
})

OPSMITH_OPERATOR(aclnnAdds, "TSSO",
                 (Tensor self, const aclScalar *other, const aclScalar *alpha, aclTensor *out), {
  plan.input(self, "self").input(other, "other").input(alpha, "alpha").output(out, "out");
})

OPSMITH_OPERATOR(aclnnInplaceAdd, "OTS", (Tensor selfRef, Tensor other, const aclScalar *alpha), {
  plan.input(selfRef, "selfRef").input(other, "other").input(alpha, "alpha").in_place();
})

OPSMITH_OPERATOR(aclnnSoftmax, "TiO", (Tensor self, int64_t dim, aclTensor *out), {
  plan.input(self, "self").output(out, "out").constant(dim);
})

// Each cubeMathType only allows less precision, so one product serves them all.
OPSMITH_OPERATOR(aclnnMatmul, "TTOi", (Tensor self, Tensor mat2, aclTensor *out, int8_t cubeMathType), {
  plan.input(self, "self").input(mat2, "mat2").output(out, "out");
  if (cubeMathType < 0 || cubeMathType > 3) refuse("cubeMathType must be from 0 to 3");
})

OPSMITH_OPERATOR(aclnnCat, "UiO", (const aclTensorList *tensors, int64_t dim, aclTensor *out), {
  plan.inputs(tensors, "tensors").output(out, "out").constant(dim);
})

OPSMITH_OPERATOR(aclnnReduceSum, "TAiiO",
                 (Tensor self, const aclIntArray *dims, bool keepDims, aclDataType dtype,
                  aclTensor *out), {
  plan.input(self, "self").output(out, "out").constant(keepDims).constants(dims, "dims");
  require_dtype(out, dtype);
})

OPSMITH_OPERATOR(aclnnRmsNorm, "TTdOO",
                 (Tensor x, Tensor gamma, double epsilon, Tensor yOut, Tensor rstdOut), {
  plan.input(x, "x").input(gamma, "gamma").scalar(epsilon);
  plan.output(yOut, "yOut").output(rstdOut, "rstdOut");
})

OPSMITH_OPERATOR(aclnnCast, "TiO", (Tensor self, aclDataType dtype, aclTensor *out), {
  plan.input(self, "self").output(out, "out");
  require_dtype(out, dtype);
})

// Sorted results serve where the order is left open.
OPSMITH_OPERATOR(aclnnTopk, "TiiiiOO",
                 (Tensor self, int64_t k, int64_t dim, bool largest, bool, aclTensor *valuesOut,
                  aclTensor *indicesOut), {
  plan.input(self, "self").scalar(k).constant(dim).constant(largest);
  plan.output(valuesOut, "valuesOut").output(indicesOut, "indicesOut");
})

OPSMITH_OPERATOR(aclnnLayerNorm, "TATTdOOO",
                 (Tensor input, const aclIntArray *normalizedShape, Tensor weightOptional,
                  Tensor biasOptional, double eps, aclTensor *out, aclTensor *meanOutOptional,
                  aclTensor *rstdOutOptional), {
  plan.input(input, "input").optional_input(weightOptional, "weightOptional");
  plan.optional_input(biasOptional, "biasOptional").scalar(eps).output(out, "out");
  plan.optional_output(meanOutOptional, "meanOutOptional");
  plan.optional_output(rstdOutOptional, "rstdOutOptional");
  size_t rank = required(normalizedShape, "normalizedShape").size;
  const int64_t *sizes = normalizedShape->items.get();
  if (!rank || rank > input->shape.size() ||
      !std::equal(sizes, sizes + rank, input->shape.end() - rank)) {
    refuse("normalizedShape must be the last sizes of input");
  }
  plan.constant(rank);
})
// clang-format on
