#include "acl_arguments.h"

#include <memory>

#include "runtime/status.h"
#include "words.h"

namespace opsmith {
namespace {

// The kind of a list of these, or 0 if aclnn has none.
char list_kind(int64_t item) {
  if (item == 'T' || item == 'S') return item == 'T' ? 'U' : 'R';
  if (item == 'f' || item == 'd') return 'F';
  return item == 'z' ? 'B' : is_whole(item) ? 'A' : 0;
}

template <class Item>
std::unique_ptr<Item[]> read_items(const opsmith_scalar *&next, size_t count) {
  auto items = std::make_unique<Item[]>(count + 1);
  for (size_t k = 0; k < count; ++k, next += 2) {
    if (next->integer == '?') throw Refusal(OPSMITH_BAD_TYPE, "an aclnn array has no absent items");
    items[k] = std::is_floating_point_v<Item> ? Item(next[1].real) : Item(next[1].integer);
  }
  return items;
}

}  // namespace

const char *kind_name(char kind) {
  switch (kind) {
    case 'T':
      return "an aclTensor";
    case 'U':
      return "an aclTensorList";
    case 'S':
      return "an aclScalar";
    case 'R':
      return "an aclScalarList";
    case 'A':
      return "an aclIntArray";
    case 'F':
      return "an aclFloatArray";
    case 'B':
      return "an aclBoolArray";
    case 'i':
      return "an integer, a bool or a dtype";
    case 'f':
      return "a float";
    case 'd':
      return "a double";
    case 's':
      return "a string";
    default:
      return "a null pointer";
  }
}

AclArguments::~AclArguments() {
  for (const auto &destroy : destructors_) destroy();
}

template <class Handle>
Handle *AclArguments::own(Handle *handle, aclnnStatus (*destroy)(const Handle *)) {
  if (!handle) api_.check("making an argument", ACLNN_ERR_INNER_NULLPTR);
  destructors_.push_back([=] { destroy(handle); });
  return handle;
}

aclTensor *AclArguments::make_tensor(const View &view) {
  const auto &[dtype, rank, shape, strides] = view.layout;
  aclFormat format = rank == 3   ? ACL_FORMAT_NCL
                     : rank == 4 ? ACL_FORMAT_NCHW
                     : rank == 5 ? ACL_FORMAT_NCDHW
                                 : ACL_FORMAT_ND;
  auto [first, end] = view.span();
  int64_t reach = (end - first) / opsmith_dtype_size(dtype);
  bool is_whole_storage = is_contiguous(view.layout);
  aclTensor *made = api_.aclCreateTensor(shape, rank, kAclDtypes[dtype], strides, 0, format,
                                         is_whole_storage ? shape : &reach,
                                         is_whole_storage ? rank : 1, view.data);
  return tensors.emplace_back(own(made, api_.aclDestroyTensor));
}

aclScalar *AclArguments::make_scalar(const opsmith_scalar *words) {
  opsmith_scalar value[] = {words[1], words[2]};  // a bool is the first byte
  return own(api_.aclCreateScalar(value, kAclDtypes[words[0].integer]), api_.aclDestroyScalar);
}

char AclArguments::add(const opsmith_scalar *&next, const View *&views) {
  const opsmith_scalar *words = next + 1;
  char letter = static_cast<char>(next->integer);
  if (letter == '[') return add_list(next, views);
  int ignored = 0;
  skip_value(next, ignored);
  switch (letter) {
    case 'T':
      call.add_pointer(make_tensor(*views++));
      return letter;
    case 'S':
      call.add_pointer(make_scalar(words));
      return letter;
    case 's':
      call.add_pointer(
          strings_.emplace_back(reinterpret_cast<const char *>(words + 1), words->integer).c_str());
      return letter;
    case 'f':
      call.add_float(static_cast<float>(words->real));
      return letter;
    case 'd':
      call.add_float(words->real);
      return letter;
    case '?':
      if (!std::strchr("TSs[?", static_cast<int>(words->integer))) {
        throw Refusal(OPSMITH_BAD_TYPE,
                      "a number or a dtype is passed by value, and cannot be absent");
      }
      if (words->integer == 'T') tensors.push_back(nullptr);
      call.add_pointer(nullptr);
      return letter;
    default:
      call.add_integer(letter == 'D' ? int64_t{kAclDtypes[words->integer]} : words->integer);
      return 'i';
  }
}

char AclArguments::add_list(const opsmith_scalar *&next, const View *&views) {
  char kind = list_kind(next[1].integer);
  size_t count = next[2].integer, owned = destructors_.size();
  next += 3;
  // A list destroys its members.
  auto adopting = [&](auto *list, auto destroy) {
    if (list) destructors_.resize(owned);
    call.add_pointer(own(list, destroy));
  };
  if (kind == 'U') {
    std::vector<aclTensor *> members(count + 1);
    for (size_t k = 0; k < count; ++k) {
      bool is_absent = next->integer == '?';
      members[k] = is_absent ? tensors.emplace_back() : make_tensor(*views++);
      next += 1 + is_absent;
    }
    adopting(api_.aclCreateTensorList(members.data(), count), api_.aclDestroyTensorList);
  } else if (kind == 'R') {
    std::vector<aclScalar *> members(count + 1);
    for (size_t k = 0; k < count; ++k) {
      bool is_absent = next->integer == '?';
      members[k] = is_absent ? nullptr : make_scalar(next + 1);
      next += is_absent ? 2 : 4;
    }
    adopting(api_.aclCreateScalarList(members.data(), count), api_.aclDestroyScalarList);
  } else if (kind == 'A') {
    adopting(api_.aclCreateIntArray(read_items<int64_t>(next, count).get(), count),
             api_.aclDestroyIntArray);
  } else if (kind == 'F') {
    adopting(api_.aclCreateFloatArray(read_items<float>(next, count).get(), count),
             api_.aclDestroyFloatArray);
  } else if (kind == 'B') {
    adopting(api_.aclCreateBoolArray(read_items<bool>(next, count).get(), count),
             api_.aclDestroyBoolArray);
  } else {
    throw Refusal(OPSMITH_BAD_TYPE, "aclnn has lists only of tensors, scalars and numbers");
  }
  return kind;
}

}  // namespace opsmith
