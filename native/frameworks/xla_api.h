// XLA's foreign function interface. Its C structs only grow, so this declares the parts that are
// needed, and one build serves every release of JAX.
//
// XLA's own header comes only with jaxlib, which is too large for every build to download.
// native/tests/xla_api_check.cpp compares the two.
#pragma once

#include "tensors.h"

namespace opsmith::xla {

constexpr int kMajor = 0, kMinor = 1;
constexpr int kMetadata = 1, kInvalidArgument = 3, kExhausted = 8, kOutOfRange = 11, kUnknown = 2;
constexpr int kTypes[kDtypes] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 16, 11, 12, 15, 18};

struct Extension {
  size_t size;
  int type;
  Extension *next;
};

struct Header {
  size_t size;
  Extension *extensions;
};

struct Version {
  Header header;
  int major, minor;
};

struct Metadata {
  size_t size;
  Version version;
  uint32_t traits;
};

struct MetadataExtension {
  Extension base;
  Metadata *metadata;
};

struct NewError {
  Header header;
  const char *message;
  int code;
};

struct OldError {
  Header header;
  void *error;
};

struct Task {
  Header header;
  void *context;
  void (*function)(void *);
  void *data;
};

struct ThreadCount {
  Header header;
  void *context;
  int64_t *count;
};

struct Api {
  Header header;
  Version version;
  const void *internal;
  void *(*create_error)(NewError *);
  void *message_of;
  void (*destroy_error)(OldError *);
  void *unused[8];
  void *(*schedule)(Task *);
  void *(*count_threads)(ThreadCount *);
};

struct Buffer {
  Header header;
  int type;
  void *data;
  int64_t rank, *shape;
};

struct Buffers {
  Header header;
  int64_t count;
  int *kinds;
  Buffer **items;
};

struct Numbers {
  int type;
  size_t count;
  const int64_t *items;
};

struct Frame {
  Header header;
  const Api *api;
  void *context;
  int stage;
  Buffers operands, results;
  struct {
    Header header;
    int64_t count;
    void *kinds, *names;
    Numbers **items;
  } attributes;
};

}  // namespace opsmith::xla
