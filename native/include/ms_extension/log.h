// MS_LOG and the macros that throw.
#pragma once

#include <opsmith/extension.h>

#include <sstream>

namespace ms::detail {

class Message {
 public:
  [[gnu::noinline]] Message() {}
  [[gnu::noinline]] ~Message() {}

  template <class T>
  Message &operator<<(const T &value) {
    text_ << value;
    return *this;
  }
  template <class T>
  Message &operator<<(const std::vector<T> &items) {
    text_ << '[';
    for (size_t k = 0; k < items.size(); ++k) *this << (k ? ", " : "") << items[k];
    return *this << ']';
  }
  Message &operator<<(std::ostream &(*manipulator)(std::ostream &)) {
    text_ << manipulator;
    return *this;
  }
  std::string text() const { return text_.str(); }

 private:
  std::ostringstream text_;
};

// `&` binds less tightly than `<<`, so these see the whole message.
struct Throw {
  opsmith_status status;
  const char *file;
  int line;

  [[noreturn, gnu::cold]] void operator&(const Message &message) const {
    opsmith::detail::fail(status, "%s\n  at %s:%d", message.text().c_str(), file, line);
  }
};

struct Print {
  const char *level;

  void operator&(const Message &message) const {
    std::fprintf(stderr, "[%s] %s\n", level, message.text().c_str());
  }
};

constexpr opsmith_status status_for(std::string_view type) {
  return type == "ValueError"   ? OPSMITH_BAD_ARGUMENT
         : type == "TypeError"  ? OPSMITH_BAD_TYPE
         : type == "IndexError" ? OPSMITH_OUT_OF_RANGE
                                : OPSMITH_FAILED;
}

}  // namespace ms::detail

#define MS_EXCEPTION(type) \
  ::ms::detail::Throw{::ms::detail::status_for(#type), __FILE__, __LINE__} & ::ms::detail::Message()

#define MS_LOG(level) MS_LOG_##level
#define MS_LOG_EXCEPTION MS_EXCEPTION(RuntimeError)
#define MS_LOG_INTERNAL_EXCEPTION MS_LOG_EXCEPTION
#define MS_LOG_ERROR ::ms::detail::Print{"ERROR"} & ::ms::detail::Message()
#define MS_LOG_WARNING ::ms::detail::Print{"WARNING"} & ::ms::detail::Message()
#define MS_LOG_INFO true ? void() : ::ms::detail::Print{"INFO"} & ::ms::detail::Message()
#define MS_LOG_DEBUG MS_LOG_INFO

#define MS_EXCEPTION_IF_CHECK_FAIL(condition, message) \
  do {                                                 \
    if (!(condition)) MS_LOG(EXCEPTION) << message;    \
  } while (0)
#define MS_EXCEPTION_IF_NULL(pointer) \
  MS_EXCEPTION_IF_CHECK_FAIL((pointer) != nullptr, "the pointer " #pointer " is null")
