// A vendor library for the CPU. Build it with -DMARK=n, which aclnnMark writes to its output.
#include <atomic>
#include <cstdio>
#include <cstring>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

#include "acl/acl.h"

#define STAGE_ONE(name, ...)                                                  \
  extern "C" aclnnStatus name##GetWorkspaceSize(__VA_ARGS__, uint64_t *bytes, \
                                                aclOpExecutor **executor)
#define STAGE_TWO(name)                                                                 \
  extern "C" aclnnStatus name(void *workspace, uint64_t bytes, aclOpExecutor *executor, \
                              aclrtStream stream)

// The tests read and set these.
extern "C" {
std::atomic<int> plans, launches, is_held;
}

namespace {

using Own = std::function<aclnnStatus(void *workspace)>;

aclnnStatus plan(uint64_t *bytes, aclOpExecutor **executor, Own work) {
  ++plans;
  *bytes = 100;
  *executor = reinterpret_cast<aclOpExecutor *>(new Own(std::move(work)));
  return ACLNN_SUCCESS;
}

aclnnStatus launch(void *workspace, aclOpExecutor *executor) {
  std::memset(workspace, 1, 100);
  return (*std::unique_ptr<Own>(reinterpret_cast<Own *>(executor)))(workspace);
}

void *address(const aclTensor *tensor) {
  void *found;
  aclGetRawTensorAddr(tensor, &found);
  return found;
}

template <class Item>
std::string list(const Item *items, uint64_t count) {
  std::string text = "[";
  for (uint64_t k = 0; k < count; ++k) {
    char number[32];
    std::snprintf(number, sizeof number, k ? " %g" : "%g", static_cast<double>(items[k]));
    text += number;
  }
  return text + "]";
}

std::string describe(const aclTensor *tensor) {
  if (!tensor) return "null";
  aclDataType dtype;
  aclFormat format;
  int64_t *shape, *strides;
  uint64_t rank;
  aclGetDataType(tensor, &dtype);
  aclGetFormat(tensor, &format);
  aclGetViewShape(tensor, &shape, &rank);
  aclGetViewStrides(tensor, &strides, &rank);
  std::unique_ptr<int64_t[]> owned_shape(shape), owned_strides(strides);
  return std::to_string(dtype) + "/" + std::to_string(format) + list(shape, rank) +
         list(strides, rank);
}

std::string describe(const aclScalar *scalar) {
  aclDataType dtype;
  const void *data = opsmithGetScalarData(scalar, &dtype);
  return std::to_string(dtype) + (dtype == ACL_BOOL    ? list(static_cast<const bool *>(data), 1)
                                  : dtype == ACL_INT64 ? list(static_cast<const int64_t *>(data), 1)
                                                       : list(static_cast<const double *>(data),
                                                              dtype == ACL_DOUBLE ? 1 : 2));
}

}  // namespace

STAGE_ONE(aclnnMark, aclTensor *out) {
  auto *to = static_cast<int32_t *>(address(out));
  return plan(bytes, executor, [to](void *) { return *to = MARK, ACLNN_SUCCESS; });
}
STAGE_TWO(aclnnMark) { return launch(workspace, executor); }

// Writes what it was given as text.
STAGE_ONE(aclnnDescribe, const aclTensorList *tensors, const aclTensor *maybe,
          const aclScalar *scalar, const aclScalarList *scalars, const aclIntArray *integers,
          const aclFloatArray *floats, const aclBoolArray *flags, char *name, aclDataType dtype,
          int8_t small, float single, double wide, bool flag, aclTensor *out) {
  std::string text;
  auto add = [&](const std::string &part) { text += part + ";"; };
  uint64_t count;
  aclGetTensorListSize(tensors, &count);
  for (uint64_t k = 0; k < count; ++k) add(describe(opsmithGetTensorListData(tensors)[k]));
  add(describe(maybe));
  add(describe(scalar));
  aclGetScalarListSize(scalars, &count);
  for (uint64_t k = 0; k < count; ++k) add(describe(opsmithGetScalarListData(scalars)[k]));
  aclGetIntArraySize(integers, &count);
  add(list(opsmithGetIntArrayData(integers), count));
  aclGetFloatArraySize(floats, &count);
  add(list(opsmithGetFloatArrayData(floats), count));
  aclGetBoolArraySize(flags, &count);
  add(list(opsmithGetBoolArrayData(flags), count));
  add(name);
  double numbers[] = {1.0 * dtype, 1.0 * small, single, wide, 1.0 * flag};
  text += list(numbers, 5);
  auto *to = static_cast<char *>(address(out));
  return plan(bytes, executor,
              [=](void *) { return std::strncpy(to, text.c_str(), 400), ACLNN_SUCCESS; });
}
STAGE_TWO(aclnnDescribe) { return launch(workspace, executor); }

// More integers and floats than go in registers, interleaved.
STAGE_ONE(aclnnMany, aclTensor *out, float a, int8_t b, double c, int32_t d, float e, int64_t f,
          double g, uint8_t h, float i, int16_t j, double k, bool l, float m, int32_t n, double o,
          int8_t p, float q, int64_t r, double s) {
  auto *to = static_cast<double *>(address(out));
  return plan(bytes, executor, [=](void *) {
    double *next = to;
    [&](auto... values) { ((*next++ = values), ...); }(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o,
                                                       p, q, r, s);
    return ACLNN_SUCCESS;
  });
}
STAGE_TWO(aclnnMany) { return launch(workspace, executor); }

STAGE_ONE(aclnnFails, int64_t stage, aclTensor *) {
  if (stage == 0) throw std::runtime_error("thrown");
  if (stage == 1) return opsmithSetErrMsg(ACLNN_ERR_INNER_TILING_ERROR, "no tiling");
  return plan(bytes, executor, [](void *) { return opsmithSetErrMsg(12345, "no luck"); });
}
STAGE_TWO(aclnnFails) { return launch(workspace, executor); }

// The host library's executors, counted. Stage two waits while `is_held`.
STAGE_ONE(aclnnCountedAdd, const aclTensor *x, const aclTensor *y, const aclScalar *alpha,
          aclTensor *out) {
  ++plans;
  return aclnnAddGetWorkspaceSize(x, y, alpha, out, bytes, executor);
}
STAGE_TWO(aclnnCountedAdd) {
  for (++launches; is_held;) continue;
  return aclnnAdd(workspace, bytes, executor, stream);
}

// A repeatable executor whose addresses cannot be changed, as it has other tensors in other places.
STAGE_ONE(aclnnSwappedAdd, const aclTensor *x, const aclTensor *y, const aclScalar *alpha,
          aclTensor *out) {
  ++plans;
  return aclnnAddGetWorkspaceSize(y, x, alpha, out, bytes, executor);
}
STAGE_TWO(aclnnSwappedAdd) { return aclnnAdd(workspace, bytes, executor, stream); }

// Adds an int64 tensor's first element to all, through a view of its own.
STAGE_ONE(aclnnAddFirst, aclTensor *xRef, const aclScalar *alpha) {
  aclTensor *first =
      aclCreateTensor(nullptr, 0, ACL_INT64, nullptr, 0, ACL_FORMAT_ND, nullptr, 0, address(xRef));
  aclnnStatus status = aclnnInplaceAddGetWorkspaceSize(xRef, first, alpha, bytes, executor);
  return aclDestroyTensor(first), status;
}
STAGE_TWO(aclnnAddFirst) { return aclnnInplaceAdd(workspace, bytes, executor, stream); }

STAGE_ONE(aclnnHalf, aclTensor *) { return ACLNN_ERR_INNER; }

#if MARK == 2
// In the place of one of the host library's.
STAGE_ONE(aclnnCast, const aclTensor *, aclDataType, aclTensor *out) {
  return aclnnMarkGetWorkspaceSize(out, bytes, executor);
}
STAGE_TWO(aclnnCast) { return launch(workspace, executor); }
#endif
