#include "words.h"

#include "runtime/layout.h"

namespace opsmith {

void skip_value(const opsmith_scalar *&next, int &tensor_count) {
  switch (next++->integer) {
    case 'T':
      ++tensor_count;
      break;
    case 'S':
      next += 3;
      break;
    case 's':
      next += next->integer / 8 + 2;
      break;
    case '[':
      next += 2;
      for (int64_t count = next[-1].integer; count--;) skip_value(next, tensor_count);
      break;
    default:
      ++next;
  }
}

bool skip_checked(const char *type, const opsmith_scalar *&next, const opsmith_scalar *end,
                  int &tensor_count) {
  if (next == end) return false;
  int64_t letter = next->integer, left = end - next;
  if (*type == '?') {
    if (letter != '?') return skip_checked(type + 1, next, end, tensor_count);
  } else if (letter != *type) {
    return false;
  }
  if (left < (letter == 'T' ? 1 : letter == 'S' ? 4 : letter == '[' ? 3 : 2)) return false;
  if (letter == '[') {
    next += 3;
    for (int64_t count = next[-1].integer; count; --count) {
      if (!skip_checked(type + 1, next, end, tensor_count)) return false;
    }
    return true;
  }
  if (letter == 's' && (next[1].integer < 0 || next[1].integer / 8 + 3 > left)) return false;
  if (letter == 'D' && (next[1].integer < 0 || next[1].integer >= kDtypes)) return false;
  skip_value(next, tensor_count);
  return true;
}

}  // namespace opsmith
