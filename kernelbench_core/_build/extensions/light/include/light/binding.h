// As much of pybind11 as binding plain functions takes. The support library hands each one to the
// real pybind11, which matches arguments, chooses among overloads and words the errors.
#pragma once

#include <light/converters.h>

namespace kernelbench_light {

template <size_t index, typename T> struct NumberedArgument : Argument<std::decay_t<T>> {};
template <size_t index, typename T> auto& argument(NumberedArgument<index, T>& one) { return one; }

// Holds a call's arguments as its bases.
template <typename Result, typename Indices, typename... Ts> struct Caller;
template <typename Result, size_t... indices, typename... Ts>
struct Caller<Result, std::index_sequence<indices...>, Ts...> : NumberedArgument<indices, Ts>... {
  static bool call(void* erased, const Given* given, _object*& result) {
    Caller all;
    if (!(... && argument<indices, Ts>(all).load(given[indices]))) return false;
    auto target = reinterpret_cast<Result (*)(Ts...)>(erased);
    if constexpr (std::is_void_v<Result>) {
      target(static_cast<Ts&&>(argument<indices, Ts>(all).value)...);
      result = none();
    } else {
      result = to_python(target(static_cast<Ts&&>(argument<indices, Ts>(all).value)...));
    }
    return true;
  }
};

template <typename Target> struct Wrapped {
  Target* target;
};

template <typename... Ts> struct OverloadCast {
  template <typename Result> constexpr auto operator()(Result (*target)(Ts...)) const {
    return target;
  }
};

}  // namespace kernelbench_light

namespace pybind11 {

struct none {};

struct arg_v {
  kernelbench_light::Parameter parameter;
};

struct arg {
  explicit arg(const char* name) : parameter{name} {}
  arg_v operator=(pybind11::none) const { return with(kernelbench_light::none()); }
  arg_v operator=(std::nullopt_t) const { return with(kernelbench_light::none()); }
  arg_v operator=(std::nullptr_t) const { return with(kernelbench_light::none()); }
  template <typename T> arg_v operator=(const T& value) const {
    return with(kernelbench_light::to_python(value));
  }
  arg& noconvert(bool flag = true) {
    parameter.converts = !flag;
    return *this;
  }

  kernelbench_light::Parameter parameter;

 private:
  arg_v with(_object* preset) const { return {{parameter.name, preset, parameter.converts}}; }
};

template <typename... Ts> constexpr kernelbench_light::OverloadCast<Ts...> overload_cast{};

class module_ {
 public:
  explicit module_(_object* module) : module_object_(module) {}

  template <typename Result, typename... Ts, typename... Extras>
  module_& def(const char* name, Result (*target)(Ts...), const Extras&... extras) {
    return define(name, /*is_wrapped=*/false, target, extras...);
  }

  template <typename Target, typename... Extras>
  module_& def(const char* name, kernelbench_light::Wrapped<Target> wrapped,
               const Extras&... extras) {
    return define(name, /*is_wrapped=*/true, wrapped.target, extras...);
  }

  template <typename Lambda, typename... Extras, typename = decltype(&Lambda::operator())>
  module_& def(const char* name, const Lambda& target, const Extras&... extras) {
    return def(name, +target, extras...);
  }

  struct Doc {
    void operator=(const char* text) const { kernelbench_light::document(module, text); }
    _object* module;
  };
  Doc doc() const { return {module_object_}; }

 private:
  template <size_t count> struct Notes {
    void add(const char* text) { doc = text; }
    void add(const arg& named) { parameters[filled++] = named.parameter; }
    void add(const arg_v& named) { parameters[filled++] = named.parameter; }

    const char* doc = nullptr;
    kernelbench_light::Parameter parameters[count + 1];
    size_t filled = 0;
  };

  template <typename Result, typename... Ts, typename... Extras>
  module_& define(const char* name, bool is_wrapped, Result (*target)(Ts...),
                  const Extras&... extras) {
    namespace light = kernelbench_light;
    constexpr size_t named = (0 + ... + std::is_class_v<Extras>);
    static_assert(named == 0 || named == sizeof...(Ts), "Name every argument, or none.");
    static_assert((... && light::can_be_passed<Ts>), "Take a tuple by value or as const.");
    Notes<named> notes;
    (notes.add(extras), ...);
    const char* types[] = {light::python_name<void>(),
                           light::Converter<std::decay_t<Ts>>::name()...};
    if constexpr (!std::is_void_v<Result>) types[0] = light::Converter<std::decay_t<Result>>::name();
    light::Function function{name, notes.doc, sizeof...(Ts), types};
    function.parameters = named ? notes.parameters : nullptr;
    function.is_wrapped = is_wrapped;
    function.target = reinterpret_cast<void*>(target);
    function.call = &light::Caller<Result, std::index_sequence_for<Ts...>, Ts...>::call;
    light::define(module_object_, function);
    return *this;
  }

  _object* module_object_;
};

using module = module_;

}  // namespace pybind11

namespace torch {
template <typename Result, typename... Ts> auto wrap_pybind_function(Result (&target)(Ts...)) {
  return kernelbench_light::Wrapped<Result(Ts...)>{&target};
}
}  // namespace torch
