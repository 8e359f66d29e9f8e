// C++ values to and from the words of module.h.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "tensor.h"

namespace opsmith {
inline namespace api {
namespace detail {

// The runtime has checked the words against the parameters' types.
struct Reader {
  const opsmith_scalar *next;
  const opsmith_layout *layouts;
  int32_t tensor_count = 0;
};

struct Writer {
  void put(int64_t integer) { words.add({integer}); }
  void put_real(double real) { put(same_bits<int64_t>(real)); }

  Buffer<opsmith_scalar, 32> words;
  Held tensors;
};

// `read` and `write` deal with what follows the letter.
template <class T, class = void>
struct Codec {
  static_assert(sizeof(T) == 0,
                "an operator's arguments are tensors, integers, floats, bools, strings, dtypes and "
                "Scalars, and std::vector and std::optional of these");
};

template <class T>
constexpr bool is_optional = false;
template <class T>
constexpr bool is_optional<std::optional<T>> = true;

// Its letters, and a zero.
template <class T>
void add_type(Buffer<char, 64> &types) {
  constexpr char letter = is_optional<T> ? '?' : Codec<T>::letter;
  types.add(letter);
  if constexpr (letter == '?' || letter == '[') {
    add_type<typename T::value_type>(types);
  } else {
    types.add(0);
  }
}

template <class T>
T read(Reader &reader) {
  [[maybe_unused]] bool is_absent = reader.next++->integer == '?';
  if constexpr (is_optional<T>) {
    if (!is_absent) return Codec<typename T::value_type>::read(reader);
    ++reader.next;
    return std::nullopt;
  } else {
    return Codec<T>::read(reader);
  }
}

inline void write_absent(Writer &writer, char letter) {
  writer.put('?');
  writer.put(letter);
}

template <class T>
void write(Writer &writer, const T &value) {
  if constexpr (std::is_null_pointer_v<T> || std::is_same_v<T, std::nullopt_t>) {
    write_absent(writer, '?');
  } else if constexpr (std::is_array_v<T>) {
    write(writer, &*value);
  } else if constexpr (is_optional<T>) {
    value ? write(writer, *value) : write_absent(writer, Codec<T>::letter);
  } else {
    if constexpr (std::is_base_of_v<Tensor, T>) {
      if (!value.defined()) return write_absent(writer, 'T');
    } else if constexpr (std::is_pointer_v<T>) {
      if (!value) return write_absent(writer, Codec<T>::letter);
    }
    writer.put(Codec<T>::letter);
    Codec<T>::write(writer, value);
  }
}

template <class T>
struct Codec<std::optional<T>> {
  static constexpr char letter = Codec<T>::letter;
};

template <class T>
struct Codec<T, std::enable_if_t<std::is_base_of_v<Tensor, T>>> {
  static constexpr char letter = 'T';
  static T read(Reader &reader) {
    int32_t number = reader.tensor_count++;
    return Internals::argument(number, reader.layouts[number]);
  }
  static void write(Writer &writer, const Tensor &value) { writer.tensors.add(value); }
};

template <class T>
struct Codec<T, std::enable_if_t<std::is_integral_v<T>>> {
  static constexpr char letter = "zchilCHIL"[static_cast<int>(dtype_of<T>())];
  static T read(Reader &reader) { return static_cast<T>(reader.next++->integer); }
  static void write(Writer &writer, T value) { writer.put(static_cast<int64_t>(value)); }
};

template <class T>
struct Codec<T, std::enable_if_t<std::is_enum_v<T>>> {
  using Number = Codec<std::underlying_type_t<T>>;
  static constexpr char letter = Number::letter;
  static T read(Reader &reader) { return static_cast<T>(Number::read(reader)); }
  static void write(Writer &writer, T value) { writer.put(static_cast<int64_t>(value)); }
};

template <class T>
struct Codec<T, std::enable_if_t<std::is_floating_point_v<T>>> {
  static constexpr char letter = sizeof(T) == 4 ? 'f' : 'd';
  static T read(Reader &reader) { return static_cast<T>(reader.next++->real); }
  static void write(Writer &writer, T value) { writer.put_real(value); }
};

template <>
struct Codec<DType> {
  static constexpr char letter = 'D';
  static DType read(Reader &reader) { return DType(reader.next++->integer); }
  static void write(Writer &writer, DType value) { writer.put(static_cast<int64_t>(value)); }
};

template <>
struct Codec<Scalar> {
  static constexpr char letter = 'S';
  static Scalar read(Reader &reader) {
    const opsmith_scalar *words = (reader.next += 3) - 3;
    if (words[0].integer == OPSMITH_BOOL) return words[1].integer != 0;
    if (words[0].integer == OPSMITH_INT64) return words[1].integer;
    if (words[0].integer == OPSMITH_FLOAT64) return words[1].real;
    return {words[1].real, words[2].real};
  }
  static void write(Writer &writer, const Scalar &value) {
    bool is_whole = value.dtype() <= DType::Int64;
    writer.put(static_cast<int64_t>(value.dtype()));
    is_whole ? writer.put(value.to<int64_t>()) : writer.put_real(value.to<double>());
    writer.put_real(value.imag());
  }
};

template <class T>
struct Codec<T, std::enable_if_t<std::is_convertible_v<const T &, std::string_view>>> {
  static constexpr char letter = 's';
  static T read(Reader &reader) {
    static_assert(std::is_same_v<T, std::string>, "take a std::string: launch outlives the call");
    auto length = static_cast<size_t>(reader.next++->integer);
    std::string text(reinterpret_cast<const char *>(reader.next), length);
    reader.next += length / 8 + 1;
    return text;
  }
  static void write(Writer &writer, std::string_view text) {
    writer.put(static_cast<int64_t>(text.size()));
    opsmith_scalar *words = writer.words.extend(text.size() / 8 + 1);
    words[text.size() / 8].integer = 0;
    text.copy(reinterpret_cast<char *>(words), text.size());
  }
};

template <class List>
struct ListCodec {
  using Item = typename List::value_type;
  static constexpr char letter = '[';
  static List read(Reader &reader) {
    static_assert(std::is_same_v<List, std::vector<Item>>, "take a std::vector");
    List items;
    reader.next += 2;
    for (int64_t count = reader.next[-1].integer; count--;) {
      items.push_back(detail::read<Item>(reader));
    }
    return items;
  }
  static void write(Writer &writer, const List &items) {
    writer.put(Codec<Item>::letter);
    writer.put(static_cast<int64_t>(items.size()));
    for (const auto &item : items) detail::write<Item>(writer, item);
  }
};

template <class T>
struct Codec<std::vector<T>> : ListCodec<std::vector<T>> {};
template <class T, size_t Count>
struct Codec<std::array<T, Count>> : ListCodec<std::array<T, Count>> {};

}  // namespace detail
}  // namespace api
}  // namespace opsmith
