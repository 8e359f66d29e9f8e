// This compiles only if xla_api.h agrees with jaxlib's header. tests/frameworks/test_xla_api.py
// compiles it.
#include <xla/ffi/api/c_api.h>

#include <cstddef>
#include <iterator>
#include <utility>

#include "frameworks/xla_api.h"

using namespace opsmith::xla;

// Releases of XLA give this struct different names.
using TheirExtension = decltype(XLA_FFI_Metadata_Extension::extension_base);

#define SAME_FIELD(Ours, ours, Theirs, theirs)                      \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && \
                sizeof(std::declval<Ours>().ours) == sizeof(std::declval<Theirs>().theirs))

#define SAME_HEADER(Ours, Theirs)                     \
  SAME_FIELD(Ours, header.size, Theirs, struct_size); \
  SAME_FIELD(Ours, header.extensions, Theirs, extension_start)

#define SAME_SIZE(Ours, Theirs) static_assert(sizeof(Ours) == sizeof(Theirs))

// We declare only the start of some structs that XLA allocates.
#define FITS_IN(Ours, Theirs) static_assert(sizeof(Ours) <= sizeof(Theirs))

#define SAME_WHOLE(Ours, Theirs) \
  SAME_HEADER(Ours, Theirs);     \
  SAME_SIZE(Ours, Theirs)

static_assert(kMajor == XLA_FFI_API_MAJOR && kMinor <= XLA_FFI_API_MINOR);
static_assert(kMetadata == XLA_FFI_Extension_Metadata);
static_assert(kInvalidArgument == XLA_FFI_Error_Code_INVALID_ARGUMENT);
static_assert(kExhausted == XLA_FFI_Error_Code_RESOURCE_EXHAUSTED);
static_assert(kOutOfRange == XLA_FFI_Error_Code_OUT_OF_RANGE);
static_assert(kUnknown == XLA_FFI_Error_Code_UNKNOWN);

static_assert(std::size(kTypes) == 15, "a new dtype needs a check below");
static_assert(kTypes[OPSMITH_BOOL] == XLA_FFI_DataType_PRED);
static_assert(kTypes[OPSMITH_INT8] == XLA_FFI_DataType_S8);
static_assert(kTypes[OPSMITH_INT16] == XLA_FFI_DataType_S16);
static_assert(kTypes[OPSMITH_INT32] == XLA_FFI_DataType_S32);
static_assert(kTypes[OPSMITH_INT64] == XLA_FFI_DataType_S64);
static_assert(kTypes[OPSMITH_UINT8] == XLA_FFI_DataType_U8);
static_assert(kTypes[OPSMITH_UINT16] == XLA_FFI_DataType_U16);
static_assert(kTypes[OPSMITH_UINT32] == XLA_FFI_DataType_U32);
static_assert(kTypes[OPSMITH_UINT64] == XLA_FFI_DataType_U64);
static_assert(kTypes[OPSMITH_FLOAT16] == XLA_FFI_DataType_F16);
static_assert(kTypes[OPSMITH_BFLOAT16] == XLA_FFI_DataType_BF16);
static_assert(kTypes[OPSMITH_FLOAT32] == XLA_FFI_DataType_F32);
static_assert(kTypes[OPSMITH_FLOAT64] == XLA_FFI_DataType_F64);
static_assert(kTypes[OPSMITH_COMPLEX64] == XLA_FFI_DataType_C64);
static_assert(kTypes[OPSMITH_COMPLEX128] == XLA_FFI_DataType_C128);

SAME_SIZE(Extension, TheirExtension);
SAME_FIELD(Extension, size, TheirExtension, struct_size);
SAME_FIELD(Extension, type, TheirExtension, type);
SAME_FIELD(Extension, next, TheirExtension, next);

SAME_WHOLE(Version, XLA_FFI_Api_Version);
SAME_FIELD(Version, major, XLA_FFI_Api_Version, major_version);
SAME_FIELD(Version, minor, XLA_FFI_Api_Version, minor_version);

FITS_IN(Metadata, XLA_FFI_Metadata);
SAME_FIELD(Metadata, size, XLA_FFI_Metadata, struct_size);
SAME_FIELD(Metadata, version, XLA_FFI_Metadata, api_version);
SAME_FIELD(Metadata, traits, XLA_FFI_Metadata, traits);

SAME_SIZE(MetadataExtension, XLA_FFI_Metadata_Extension);
SAME_FIELD(MetadataExtension, base, XLA_FFI_Metadata_Extension, extension_base);
SAME_FIELD(MetadataExtension, metadata, XLA_FFI_Metadata_Extension, metadata);

SAME_WHOLE(NewError, XLA_FFI_Error_Create_Args);
SAME_FIELD(NewError, message, XLA_FFI_Error_Create_Args, message);
SAME_FIELD(NewError, code, XLA_FFI_Error_Create_Args, errc);

SAME_WHOLE(OldError, XLA_FFI_Error_Destroy_Args);
SAME_FIELD(OldError, error, XLA_FFI_Error_Destroy_Args, error);

SAME_WHOLE(Task, XLA_FFI_ThreadPool_Schedule_Args);
SAME_FIELD(Task, context, XLA_FFI_ThreadPool_Schedule_Args, ctx);
SAME_FIELD(Task, function, XLA_FFI_ThreadPool_Schedule_Args, task);
SAME_FIELD(Task, data, XLA_FFI_ThreadPool_Schedule_Args, data);

SAME_WHOLE(ThreadCount, XLA_FFI_ThreadPool_NumThreads_Args);
SAME_FIELD(ThreadCount, context, XLA_FFI_ThreadPool_NumThreads_Args, ctx);
SAME_FIELD(ThreadCount, count, XLA_FFI_ThreadPool_NumThreads_Args, num_threads);

FITS_IN(Api, XLA_FFI_Api);
SAME_HEADER(Api, XLA_FFI_Api);
SAME_FIELD(Api, version, XLA_FFI_Api, api_version);
SAME_FIELD(Api, internal, XLA_FFI_Api, internal_api);
SAME_FIELD(Api, create_error, XLA_FFI_Api, XLA_FFI_Error_Create);
SAME_FIELD(Api, message_of, XLA_FFI_Api, XLA_FFI_Error_GetMessage);
SAME_FIELD(Api, destroy_error, XLA_FFI_Api, XLA_FFI_Error_Destroy);
SAME_FIELD(Api, schedule, XLA_FFI_Api, XLA_FFI_ThreadPool_Schedule);
SAME_FIELD(Api, count_threads, XLA_FFI_Api, XLA_FFI_ThreadPool_NumThreads);

SAME_WHOLE(Buffer, XLA_FFI_Buffer);
SAME_FIELD(Buffer, type, XLA_FFI_Buffer, dtype);
SAME_FIELD(Buffer, data, XLA_FFI_Buffer, data);
SAME_FIELD(Buffer, rank, XLA_FFI_Buffer, rank);
SAME_FIELD(Buffer, shape, XLA_FFI_Buffer, dims);

SAME_WHOLE(Buffers, XLA_FFI_Args);
SAME_FIELD(Buffers, count, XLA_FFI_Args, size);
SAME_FIELD(Buffers, kinds, XLA_FFI_Args, types);
SAME_FIELD(Buffers, items, XLA_FFI_Args, args);

SAME_WHOLE(Buffers, XLA_FFI_Rets);
SAME_FIELD(Buffers, count, XLA_FFI_Rets, size);
SAME_FIELD(Buffers, kinds, XLA_FFI_Rets, types);
SAME_FIELD(Buffers, items, XLA_FFI_Rets, rets);

SAME_SIZE(Numbers, XLA_FFI_Array);
SAME_FIELD(Numbers, type, XLA_FFI_Array, dtype);
SAME_FIELD(Numbers, count, XLA_FFI_Array, size);
SAME_FIELD(Numbers, items, XLA_FFI_Array, data);

FITS_IN(Frame, XLA_FFI_CallFrame);
SAME_HEADER(Frame, XLA_FFI_CallFrame);
SAME_FIELD(Frame, api, XLA_FFI_CallFrame, api);
SAME_FIELD(Frame, context, XLA_FFI_CallFrame, ctx);
SAME_FIELD(Frame, stage, XLA_FFI_CallFrame, stage);
SAME_FIELD(Frame, operands, XLA_FFI_CallFrame, args);
SAME_FIELD(Frame, results, XLA_FFI_CallFrame, rets);
SAME_FIELD(Frame, attributes, XLA_FFI_CallFrame, attrs);

using Attributes = decltype(Frame::attributes);
SAME_WHOLE(Attributes, XLA_FFI_Attrs);
SAME_FIELD(Attributes, count, XLA_FFI_Attrs, size);
SAME_FIELD(Attributes, kinds, XLA_FFI_Attrs, types);
SAME_FIELD(Attributes, names, XLA_FFI_Attrs, names);
SAME_FIELD(Attributes, items, XLA_FFI_Attrs, attrs);
