/* What Opsmith's host library, libopsmith_acl.so, provides: the public aclnn ABI on CPU memory.
 * These declarations are written from that ABI's documentation. With CANN, use CANN's headers. */
#ifndef OPSMITH_ACL_H
#define OPSMITH_ACL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef int aclError;
typedef int32_t aclnnStatus;
typedef void *aclrtStream, *aclrtEvent, *aclrtContext;
typedef struct aclTensor aclTensor;
typedef struct aclScalar aclScalar;
typedef struct aclIntArray aclIntArray;
typedef struct aclFloatArray aclFloatArray;
typedef struct aclBoolArray aclBoolArray;
typedef struct aclTensorList aclTensorList;
typedef struct aclScalarList aclScalarList;
typedef struct aclOpExecutor aclOpExecutor;

typedef enum aclDataType {
  ACL_DT_UNDEFINED = -1,
  ACL_FLOAT = 0,
  ACL_FLOAT16 = 1,
  ACL_INT8 = 2,
  ACL_INT32 = 3,
  ACL_UINT8 = 4,
  ACL_INT16 = 6,
  ACL_UINT16 = 7,
  ACL_UINT32 = 8,
  ACL_INT64 = 9,
  ACL_UINT64 = 10,
  ACL_DOUBLE = 11,
  ACL_BOOL = 12,
  ACL_STRING = 13,
  ACL_COMPLEX64 = 16,
  ACL_COMPLEX128 = 17,
  ACL_BF16 = 27,
  ACL_INT4 = 29,
  ACL_UINT1 = 30,
  ACL_COMPLEX32 = 33,
  ACL_HIFLOAT8 = 34,
  ACL_FLOAT8_E5M2 = 35,
  ACL_FLOAT8_E4M3FN = 36,
  ACL_FLOAT8_E8M0 = 37,
  ACL_FLOAT6_E3M2 = 38,
  ACL_FLOAT6_E2M3 = 39,
  ACL_FLOAT4_E2M1 = 40,
  ACL_FLOAT4_E1M2 = 41
} aclDataType;

typedef enum aclFormat {
  ACL_FORMAT_UNDEFINED = -1,
  ACL_FORMAT_NCHW = 0,
  ACL_FORMAT_NHWC = 1,
  ACL_FORMAT_ND = 2,
  ACL_FORMAT_NC1HWC0 = 3,
  ACL_FORMAT_FRACTAL_Z = 4,
  ACL_FORMAT_NC1HWC0_C04 = 12,
  ACL_FORMAT_HWCN = 16,
  ACL_FORMAT_NDHWC = 27,
  ACL_FORMAT_FRACTAL_NZ = 29,
  ACL_FORMAT_NCDHW = 30,
  ACL_FORMAT_NDC1HWC0 = 32,
  ACL_FRACTAL_Z_3D = 33,
  ACL_FORMAT_NC = 35,
  ACL_FORMAT_NCL = 47,
  ACL_FORMAT_FRACTAL_NZ_C0_16 = 50,
  ACL_FORMAT_FRACTAL_NZ_C0_32 = 51,
  ACL_FORMAT_FRACTAL_NZ_C0_2 = 52,
  ACL_FORMAT_FRACTAL_NZ_C0_4 = 53,
  ACL_FORMAT_FRACTAL_NZ_C0_8 = 54
} aclFormat;

typedef enum aclrtMemcpyKind {
  ACL_MEMCPY_HOST_TO_HOST,
  ACL_MEMCPY_HOST_TO_DEVICE,
  ACL_MEMCPY_DEVICE_TO_HOST,
  ACL_MEMCPY_DEVICE_TO_DEVICE,
  ACL_MEMCPY_DEFAULT
} aclrtMemcpyKind;

typedef enum aclrtMemMallocPolicy {
  ACL_MEM_MALLOC_HUGE_FIRST,
  ACL_MEM_MALLOC_HUGE_ONLY,
  ACL_MEM_MALLOC_NORMAL_ONLY
} aclrtMemMallocPolicy;

typedef enum aclrtEventRecordedStatus {
  ACL_EVENT_RECORDED_STATUS_NOT_READY,
  ACL_EVENT_RECORDED_STATUS_COMPLETE
} aclrtEventRecordedStatus;

#define ACL_EVENT_SYNC 0x1u
#define ACL_EVENT_CAPTURE_STREAM_PROGRESS 0x2u
#define ACL_EVENT_TIME_LINE 0x8u

#define OPSMITH_ACL_STATUSES(X)                       \
  X(ACL_SUCCESS, 0)                                   \
  X(ACLNN_SUCCESS, 0)                                 \
  X(ACLNN_ERR_PARAM_NULLPTR, 161001)                  \
  X(ACLNN_ERR_PARAM_INVALID, 161002)                  \
  X(ACLNN_ERR_RUNTIME_ERROR, 361001)                  \
  X(ACLNN_ERR_INNER, 561000)                          \
  X(ACLNN_ERR_INNER_INFERSHAPE_ERROR, 561001)         \
  X(ACLNN_ERR_INNER_TILING_ERROR, 561002)             \
  X(ACLNN_ERR_INNER_FIND_KERNEL_ERROR, 561003)        \
  X(ACLNN_ERR_INNER_CREATE_EXECUTOR, 561101)          \
  X(ACLNN_ERR_INNER_NOT_TRANS_EXECUTOR, 561102)       \
  X(ACLNN_ERR_INNER_NULLPTR, 561103)                  \
  X(ACLNN_ERR_INNER_OPP_PATH_NOT_FOUND, 561107)       \
  X(ACLNN_ERR_INNER_LOAD_JSON_FAILED, 561108)         \
  X(ACLNN_ERR_INNER_OPP_KERNEL_PKG_NOT_FOUND, 561112) \
  X(ACL_ERROR_INVALID_PARAM, 100000)                  \
  X(ACL_ERROR_UNINITIALIZE, 100001)                   \
  X(ACL_ERROR_REPEAT_INITIALIZE, 100002)              \
  X(ACL_ERROR_BAD_ALLOC, 200000)                      \
  X(ACL_ERROR_RT_PARAM_INVALID, 107000)               \
  X(ACL_ERROR_RT_INVALID_DEVICEID, 107001)            \
  X(ACL_ERROR_RT_CONTEXT_NULL, 107002)                \
  X(ACL_ERROR_RT_MEMORY_ALLOCATION, 207001)           \
  X(ACL_ERROR_RT_NO_DEVICE, 207004)                   \
  X(ACL_ERROR_RT_AICORE_EXCEPTION, 507015)

#define OPSMITH_ACL_CONSTANT(name, value) static const int32_t name = value;
OPSMITH_ACL_STATUSES(OPSMITH_ACL_CONSTANT)
#undef OPSMITH_ACL_CONSTANT

/* Arguments. Destroying a list destroys its members. */

aclTensor *aclCreateTensor(const int64_t *viewDims, uint64_t viewDimsNum, aclDataType dataType,
                           const int64_t *stride, int64_t offset, aclFormat format,
                           const int64_t *storageDims, uint64_t storageDimsNum, void *tensorData);
aclScalar *aclCreateScalar(void *value, aclDataType dataType);
aclIntArray *aclCreateIntArray(const int64_t *value, uint64_t size);
aclFloatArray *aclCreateFloatArray(const float *value, uint64_t size);
aclBoolArray *aclCreateBoolArray(const bool *value, uint64_t size);
aclTensorList *aclCreateTensorList(const aclTensor *const *value, uint64_t size);
aclScalarList *aclCreateScalarList(const aclScalar *const *value, uint64_t size);

aclnnStatus aclDestroyTensor(const aclTensor *tensor);
aclnnStatus aclDestroyScalar(const aclScalar *scalar);
aclnnStatus aclDestroyIntArray(const aclIntArray *array);
aclnnStatus aclDestroyFloatArray(const aclFloatArray *array);
aclnnStatus aclDestroyBoolArray(const aclBoolArray *array);
aclnnStatus aclDestroyTensorList(const aclTensorList *list);
aclnnStatus aclDestroyScalarList(const aclScalarList *list);

/* Free what these three give with delete[]. */
aclnnStatus aclGetViewShape(const aclTensor *tensor, int64_t **dims, uint64_t *count);
aclnnStatus aclGetStorageShape(const aclTensor *tensor, int64_t **dims, uint64_t *count);
aclnnStatus aclGetViewStrides(const aclTensor *tensor, int64_t **strides, uint64_t *count);

aclnnStatus aclGetViewOffset(const aclTensor *tensor, int64_t *offset);
aclnnStatus aclGetFormat(const aclTensor *tensor, aclFormat *format);
aclnnStatus aclGetDataType(const aclTensor *tensor, aclDataType *dataType);
aclnnStatus aclGetRawTensorAddr(const aclTensor *tensor, void **address);
aclnnStatus aclSetRawTensorAddr(aclTensor *tensor, void *address);
aclnnStatus aclGetIntArraySize(const aclIntArray *array, uint64_t *size);
aclnnStatus aclGetFloatArraySize(const aclFloatArray *array, uint64_t *size);
aclnnStatus aclGetBoolArraySize(const aclBoolArray *array, uint64_t *size);
aclnnStatus aclGetTensorListSize(const aclTensorList *list, uint64_t *size);
aclnnStatus aclGetScalarListSize(const aclScalarList *list, uint64_t *size);

/* Not CANN's: what a vendor library for the CPU needs, and the public ABI lacks. The pointers
 * belong to their argument. */

const void *opsmithGetScalarData(const aclScalar *scalar, aclDataType *dataType);
const int64_t *opsmithGetIntArrayData(const aclIntArray *array);
const float *opsmithGetFloatArrayData(const aclFloatArray *array);
const bool *opsmithGetBoolArrayData(const aclBoolArray *array);
const aclTensor *const *opsmithGetTensorListData(const aclTensorList *list);
const aclScalar *const *opsmithGetScalarListData(const aclScalarList *list);
/* Sets what aclGetRecentErrMsg gives, and gives `status` back. */
aclnnStatus opsmithSetErrMsg(aclnnStatus status, const char *message);

/* The runtime. */

aclError aclInit(const char *configPath);
aclError aclFinalize(void);
aclnnStatus aclnnInit(const char *configPath);
aclnnStatus aclnnFinalize(void);
const char *aclGetRecentErrMsg(void);
const char *aclrtGetSocName(void);

aclError aclrtSetDevice(int32_t device);
aclError aclrtGetDevice(int32_t *device);
aclError aclrtResetDevice(int32_t device);
aclError aclrtGetDeviceCount(uint32_t *count);
aclError aclrtGetCurrentContext(aclrtContext *context);
aclError aclrtSetCurrentContext(aclrtContext context);

aclError aclrtMalloc(void **devPtr, size_t size, aclrtMemMallocPolicy policy);
aclError aclrtFree(void *devPtr);
aclError aclrtMallocHost(void **hostPtr, size_t size);
aclError aclrtFreeHost(void *hostPtr);
aclError aclrtMemset(void *devPtr, size_t maxCount, int32_t value, size_t count);
aclError aclrtMemcpy(void *dst, size_t destMax, const void *src, size_t count,
                     aclrtMemcpyKind kind);
aclError aclrtMemcpyAsync(void *dst, size_t destMax, const void *src, size_t count,
                          aclrtMemcpyKind kind, aclrtStream stream);

aclError aclrtCreateStream(aclrtStream *stream);
aclError aclrtDestroyStream(aclrtStream stream);
aclError aclrtSynchronizeStream(aclrtStream stream);
aclError aclrtSynchronizeDevice(void);

aclError aclrtCreateEvent(aclrtEvent *event);
aclError aclrtCreateEventWithFlag(aclrtEvent *event, uint32_t flag);
aclError aclrtDestroyEvent(aclrtEvent event);
aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream);
aclError aclrtSynchronizeEvent(aclrtEvent event);
aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event);
aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus *status);
aclError aclrtEventElapsedTime(float *ms, aclrtEvent start, aclrtEvent end);

/* Executors. Stage two frees one, unless it was made repeatable. */

aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor *executor);
aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor *executor);

aclnnStatus aclSetTensorAddr(aclOpExecutor *, size_t index, aclTensor *, void *address);
aclnnStatus aclSetInputTensorAddr(aclOpExecutor *, size_t index, aclTensor *, void *address);
aclnnStatus aclSetOutputTensorAddr(aclOpExecutor *, size_t index, aclTensor *, void *address);
aclnnStatus aclSetDynamicTensorAddr(aclOpExecutor *, size_t irIndex, size_t relativeIndex,
                                    aclTensorList *, void *address);
aclnnStatus aclSetDynamicInputTensorAddr(aclOpExecutor *, size_t irIndex, size_t relativeIndex,
                                         aclTensorList *, void *address);
aclnnStatus aclSetDynamicOutputTensorAddr(aclOpExecutor *, size_t irIndex, size_t relativeIndex,
                                          aclTensorList *, void *address);

/* Operators. */

#define OPSMITH_ACLNN(name, ...)                                           \
  aclnnStatus name##GetWorkspaceSize(__VA_ARGS__, uint64_t *workspaceSize, \
                                     aclOpExecutor **executor);            \
  aclnnStatus name(void *workspace, uint64_t workspaceSize, aclOpExecutor *executor, aclrtStream)

OPSMITH_ACLNN(aclnnArgMin, const aclTensor *self, int64_t dim, bool keepdim, aclTensor *out);
OPSMITH_ACLNN(aclnnAdd, const aclTensor *self, const aclTensor *other, const aclScalar *alpha,
              aclTensor *out);
OPSMITH_ACLNN(aclnnAdds, const aclTensor *self, const aclScalar *other, const aclScalar *alpha,
              aclTensor *out);
OPSMITH_ACLNN(aclnnInplaceAdd, const aclTensor *selfRef, const aclTensor *other,
              const aclScalar *alpha);
OPSMITH_ACLNN(aclnnSoftmax, const aclTensor *self, int64_t dim, aclTensor *out);
OPSMITH_ACLNN(aclnnMatmul, const aclTensor *self, const aclTensor *mat2, aclTensor *out,
              int8_t cubeMathType);
OPSMITH_ACLNN(aclnnCat, const aclTensorList *tensors, int64_t dim, aclTensor *out);
OPSMITH_ACLNN(aclnnReduceSum, const aclTensor *self, const aclIntArray *dims, bool keepDims,
              aclDataType dtype, aclTensor *out);
OPSMITH_ACLNN(aclnnRmsNorm, const aclTensor *x, const aclTensor *gamma, double epsilon,
              const aclTensor *yOut, const aclTensor *rstdOut);
OPSMITH_ACLNN(aclnnCast, const aclTensor *self, aclDataType dtype, aclTensor *out);
OPSMITH_ACLNN(aclnnTopk, const aclTensor *self, int64_t k, int64_t dim, bool largest, bool sorted,
              aclTensor *valuesOut, aclTensor *indicesOut);
OPSMITH_ACLNN(aclnnLayerNorm, const aclTensor *input, const aclIntArray *normalizedShape,
              const aclTensor *weightOptional, const aclTensor *biasOptional, double eps,
              aclTensor *out, aclTensor *meanOutOptional, aclTensor *rstdOutOptional);

#undef OPSMITH_ACLNN

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
