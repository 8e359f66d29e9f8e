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
    if (default_.tensors.empty()) return *this;
    throw std::invalid_argument("a default cannot be a tensor");
  }

 private:
  friend class Module;

  std::string name_;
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

  void record() const {
    if (is_single) {
      opsmith_use use = Internals::use(only, OPSMITH_READS);
      return request(&opsmith_services::set_results, 1, &use, false);
    }
    std::vector<opsmith_use> uses;
    for (const Tensor &tensor : many) uses.push_back(Internals::use(tensor, OPSMITH_READS));
    request(&opsmith_services::set_results, static_cast<int32_t>(uses.size()), uses.data(),
            is_tuple);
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
  Module &def(const char *name, Function function, const Extras &...extras) {
    Entry &entry = *new Entry{};  // a module is never unloaded
    entry.name = name;
    entry.keyword_only_from = SIZE_MAX;
    (note(entry, extras), ...);
    bind(entry, new Function(std::move(function)), decltype(detail::signature_of(function)){});
    return add(entry);
  }

  // OPSMITH_MODULE calls this.
  static const opsmith_module *open(void (*define)(Module &), const opsmith_services *services,
                                    opsmith_error *error) try {
    static const opsmith_module *const opened = [&] {
      detail::services = services;
      Module &m = *new Module;
      define(m);
      m.described_ = {OPSMITH_INIT(opsmith_module), m.doc_.c_str(),
                      static_cast<int32_t>(m.functions_.size()), m.functions_.data()};
      return &m.described_;
    }();
    return opened;
  } catch (...) {
    detail::report_exception(error);
    return nullptr;
  }

 private:
  struct Entry {
    opsmith_function function;
    std::string name, doc, types;  // each type ends in a zero
    std::vector<const arg *> names;
    size_t keyword_only_from;
    std::vector<opsmith_parameter> parameters;
  };

  static void note(Entry &entry, std::string_view doc) { entry.doc = doc; }
  static void note(Entry &entry, const arg &name) { entry.names.push_back(new arg(name)); }
  static void note(Entry &entry, kw_only) { entry.keyword_only_from = entry.names.size(); }

  template <class Function, class... Parameters>
  static void bind(Entry &entry, Function *function, detail::Signature<Parameters...>) {
    ((entry.types += detail::type_of<Parameters>() + '\0'), ...);
    entry.parameters.resize(sizeof...(Parameters));
    entry.function.closure = function;
    entry.function.record = [](void *self, opsmith_call *call, const opsmith_plan_args *args,
                               opsmith_error *error) {
      opsmith_call *outer = detail::planning;
      opsmith_status status = OPSMITH_OK;
      detail::planning = call;
      try {
        [[maybe_unused]] detail::Reader reader{args->scalars, args->tensors};
        std::tuple<Parameters...> values{detail::read<Parameters>(reader)...};  // read in order
        auto invoke = [self](auto &...each) {
          return detail::results_of(*static_cast<Function *>(self), each...);
        };
        std::apply(invoke, values).record();
      } catch (...) {
        status = detail::report_exception(error);
      }
      detail::planning = outer;
      return status;
    };
  }

  Module &add(Entry &entry) {
    size_t count = entry.parameters.size();
    if (!entry.names.empty() && entry.names.size() != count) {
      throw std::invalid_argument(entry.name + " has " + std::to_string(count) +
                                  " parameters, but " + std::to_string(entry.names.size()) +
                                  " are named");
    }
    const char *type = entry.types.c_str();
    for (size_t k = 0; k < count; ++k, type += std::strlen(type) + 1) {
      opsmith_parameter &parameter = entry.parameters[k];
      parameter.type = type;
      if (entry.names.empty()) continue;
      const auto &words = entry.names[k]->default_.words;
      parameter = {entry.names[k]->name_.c_str(), type, k >= entry.keyword_only_from,
                   static_cast<int32_t>(words.size()), words.data()};
    }
    entry.function = {
        OPSMITH_INIT(opsmith_function), entry.name.c_str(),      entry.doc.c_str(),
        static_cast<int32_t>(count),    entry.parameters.data(), entry.function.closure,
        entry.function.record};
    functions_.push_back(&entry.function);
    return *this;
  }

  opsmith_module described_;
  std::string doc_;
  std::vector<const opsmith_function *> functions_;
};

}  // namespace api
}  // namespace opsmith

// One source file of a module has `OPSMITH_MODULE(m) { m.def(...); }`.
#define OPSMITH_MODULE(variable)                                                               \
  static void opsmith_define_module(::opsmith::Module &);                                      \
  extern "C" __attribute__((visibility("default"))) const opsmith_module *opsmith_open_module( \
      const opsmith_services *services, opsmith_error *error) {                                \
    return ::opsmith::Module::open(opsmith_define_module, services, error);                    \
  }                                                                                            \
  static void opsmith_define_module([[maybe_unused]] ::opsmith::Module &variable)
