// Modules: which functions Python sees, and their parameters.
#pragma once

#include <tuple>

#include "codec.h"

namespace opsmith {
inline namespace api {

// A parameter's name. Assign to it to give a default.
class arg {
 public:
  explicit arg(const char *name) : name_(name) {}

  template <class T>
  arg &operator=(const T &value) {
    detail::write(default_, value);
    if (default_.tensors.size()) detail::fail(OPSMITH_FAILED, "a default cannot be a tensor");
    return *this;
  }

 private:
  friend class Module;

  const char *name_;
  detail::Writer default_;
};

// The parameters named after this can be given only by keyword.
struct kw_only {};

namespace detail {

// What a function returned, whatever its C++ type.
struct Results {
  Results() = default;
  Results(Tensor tensor) : only(std::move(tensor)), is_single(true) {}
  template <class T>
  Results(const std::vector<T> &tensors) : many(tensors.begin(), tensors.end()), is_tuple(true) {}
  template <class Tuple, size_t = std::tuple_size<Tuple>::value>
  Results(const Tuple &tensors) : is_tuple(true) {
    std::apply([this](const auto &...each) { (many.push_back(each), ...); }, tensors);
  }

  [[gnu::noinline]] void record() const {
    Buffer<opsmith_use, 8> uses;
    if (is_single) uses.add(Internals::use(only, OPSMITH_READS));
    for (const Tensor &tensor : many) uses.add(Internals::use(tensor, OPSMITH_READS));
    request(&opsmith_services::set_results, uses.size(), uses.begin(), is_tuple);
  }

  Tensor only;
  std::vector<Tensor> many;
  bool is_single = false, is_tuple = false;
};

template <class Function, class... Arguments>
Results results_of(Function &&function, Arguments &&...arguments) {
  if constexpr (std::is_void_v<decltype(function(arguments...))>) {
    function(arguments...);
    return {};
  } else {
    static_assert(std::is_convertible_v<decltype(function(arguments...)), Results>,
                  "an operator returns void, a tensor, or a vector or a tuple of tensors");
    return function(arguments...);
  }
}

template <class... Parameters>
struct Signature {};

template <class Result, class... Parameters>
Signature<std::decay_t<Parameters>...> signature_of(Result (*)(Parameters...));
template <class Result, class Lambda, class... Parameters>
Signature<std::decay_t<Parameters>...> signature_of(Result (Lambda::*)(Parameters...) const);
template <class Lambda>
decltype(signature_of(&Lambda::operator())) signature_of(const Lambda &);

}  // namespace detail

class Module {
 public:
  std::string &doc() { return doc_; }

  // After the function come, if you like, its documentation and an `arg` for each parameter.
  template <class Function, class... Extras>
  [[gnu::cold]] Module &def(const char *name, Function function, const Extras &...extras) {
    Entry &entry = *new Entry{};  // a module is never unloaded
    (note(entry, extras), ...);
    bind(entry, new Function(std::move(function)), decltype(detail::signature_of(function)){});
    return add(entry, name);
  }

  // OPSMITH_MODULE calls this.
  [[gnu::cold]] static const opsmith_module *open(void (*define)(Module &),
                                                  const opsmith_services *services,
                                                  opsmith_error *error) try {
    detail::services = services;
    Module &m = *new Module;
    define(m);
    m.described_ = {OPSMITH_INIT(opsmith_module), m.doc_.c_str(), m.functions_.size(),
                    m.functions_.begin()};
    return &m.described_;
  } catch (...) {
    detail::report_exception(error);
    return nullptr;
  }

 private:
  struct Entry {
    opsmith_function function;
    detail::Buffer<char, 64> types;
    detail::Buffer<opsmith_parameter, 8> parameters;
    bool is_keyword_only;
  };

  static void note(Entry &entry, const char *doc) { entry.function.doc = strdup(doc); }
  static void note(Entry &entry, kw_only) { entry.is_keyword_only = true; }
  [[gnu::cold]] static void note(Entry &entry, const arg &given) {
    const auto &words = (new detail::Writer(given.default_))->words;
    entry.parameters.add(
        {strdup(given.name_), nullptr, entry.is_keyword_only, words.size(), words.begin()});
  }

  template <class Function, class... Parameters>
  struct Invocation {
    Invocation(Function &function, Parameters... values) {
      detail::results_of(function, values...).record();
    }
  };

  template <class Function, class... Parameters>
  static void bind(Entry &entry, Function *function, detail::Signature<Parameters...>) {
    (detail::add_type<Parameters>(entry.types), ...);
    entry.function.parameter_count = sizeof...(Parameters);
    entry.function.closure = function;
    entry.function.record = [](void *self, opsmith_call *call, const opsmith_plan_args *args,
                               opsmith_error *error) {
      opsmith_call *outer = detail::planning;
      opsmith_status status = OPSMITH_OK;
      detail::planning = call;
      try {
        [[maybe_unused]] detail::Reader reader{args->scalars, args->tensors};
        // Braces read the arguments in order.
        Invocation<Function, Parameters...>{*static_cast<Function *>(self),
                                            detail::read<Parameters>(reader)...};
      } catch (...) {
        status = detail::report_exception(error);
      }
      detail::planning = outer;
      return status;
    };
  }

  [[gnu::cold]] Module &add(Entry &entry, const char *name) {
    opsmith_function &function = entry.function;
    int count = function.parameter_count, named = entry.parameters.size();
    if (named && named != count) {
      detail::fail(OPSMITH_FAILED, "%s has %d parameters, but %d are named", name, count, named);
    }
    const char *type = entry.types.begin();
    for (int k = 0; k < count; ++k, type += std::strlen(type) + 1) {
      if (!named) entry.parameters.add({});
      entry.parameters.begin()[k].type = type;
    }
    function = {OPSMITH_INIT(opsmith_function),
                strdup(name),
                function.doc ? function.doc : "",
                count,
                entry.parameters.begin(),
                function.closure,
                function.record};
    functions_.add(&function);
    return *this;
  }

  opsmith_module described_;
  std::string doc_;
  detail::Buffer<const opsmith_function *, 8> functions_;
};

}  // namespace api
}  // namespace opsmith

// One source file of a module has `OPSMITH_MODULE(m) { m.def(...); }`.
#define OPSMITH_MODULE(variable)                                                               \
  static void opsmith_define_module(::opsmith::Module &);                                      \
  extern "C" __attribute__((visibility("default"))) const opsmith_module *opsmith_open_module( \
      const opsmith_services *services, opsmith_error *error) {                                \
    static const opsmith_module *opened;                                                       \
    if (!opened) opened = ::opsmith::Module::open(opsmith_define_module, services, error);     \
    return opened;                                                                             \
  }                                                                                            \
  static void opsmith_define_module([[maybe_unused]] ::opsmith::Module &variable)
