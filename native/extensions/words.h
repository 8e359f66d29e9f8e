// Walking the argument words that opsmith/module.h describes.
#pragma once

#include <opsmith/opsmith.h>

#include <cstring>

namespace opsmith {

// The letters of bool and the integers, in the order of opsmith_dtype.
constexpr char kWholeLetters[] = "zchilCHIL";

inline bool is_whole(int64_t letter) { return letter > 0 && std::strchr(kWholeLetters, letter); }

// Moves past one well-formed value, and counts the tensors in it.
void skip_value(const opsmith_scalar *&next, int &tensor_count);

// The same for words from outside: false unless they start with a value of this type.
bool skip_checked(const char *type, const opsmith_scalar *&next, const opsmith_scalar *end,
                  int &tensor_count);

}  // namespace opsmith
