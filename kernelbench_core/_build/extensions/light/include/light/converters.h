// The types that a binding takes and returns. pybind11's real converters, in the support library,
// convert each single value and open each container. Only the recursion is here.
#pragma once

#include <light/tensor.h>

#include <tuple>
#include <utility>
#include <vector>

namespace kernelbench_light {

// A single value. One that support.cpp does not list leaves a symbol undefined.
template <typename T> struct Converter {
  static const char* name() { return python_name<T>(); }
  static bool load(Given given, T& value) { return load_value(given, value); }
  static _object* cast(const T& value) { return cast_value(value); }
};

template <typename T> _object* to_python(const T& value) {
  return Converter<std::decay_t<const T>>::cast(value);
}

template <typename... Ts> const char* name_with(Container container, size_t length = 0) {
  const char* items[] = {Converter<std::decay_t<Ts>>::name()..., nullptr};
  return python_name(container, items, length);
}

template <typename T> struct Converter<std::optional<T>> {
  static const char* name() { return name_with<T>(Container::optional); }
  static bool load(Given given, std::optional<T>& value) {
    return is_none(given.object) || Converter<T>::load(given, value.emplace());
  }
  static _object* cast(const std::optional<T>& value) { return value ? to_python(*value) : none(); }
};

template <typename List> _object* list_of(const List& values) {
  Items items(Container::list);
  for (const auto& each : values) items.add(to_python(each));
  return items.close();
}

template <typename T> struct Converter<std::vector<T>> {
  static const char* name() { return name_with<T>(Container::list); }
  static bool load(Given given, std::vector<T>& values) {
    Items items(Container::list);
    if (!items.open(given)) return false;
    values.reserve(items.size());
    for (size_t index = 0; index < items.size(); ++index) {
      T value{};
      if (!Converter<T>::load(items[index], value)) return false;
      values.push_back(std::move(value));
    }
    return true;
  }
  static _object* cast(const std::vector<T>& values) { return list_of(values); }
};

template <typename Tuple, typename... Ts> struct TupleConverter {
  static const char* name() { return name_with<Ts...>(Container::tuple); }
  static bool load(Given given, Tuple& values) {
    Items items(Container::tuple);
    size_t index = 0;
    auto load_all = [&](Ts&... each) { return (... && Converter<Ts>::load(items[index++], each)); };
    return items.open(given, sizeof...(Ts)) && std::apply(load_all, values);
  }
  static _object* cast(const Tuple& values) {
    Items items(Container::tuple);
    std::apply([&](const Ts&... each) { (items.add(to_python(each)), ...); }, values);
    return items.close();
  }
};
template <typename T, typename... Ts>
struct Converter<std::tuple<T, Ts...>> : TupleConverter<std::tuple<T, Ts...>, T, Ts...> {};
template <typename T, typename U>
struct Converter<std::pair<T, U>> : TupleConverter<std::pair<T, U>, T, U> {};

#ifdef LIGHT_HAS_array
template <typename T, size_t N> struct Converter<std::array<T, N>> {
  static const char* name() { return name_with<T>(Container::array, N); }
  static bool load(Given given, std::array<T, N>& values) {
    Items items(Container::list);
    if (!items.open(given) || items.size() != N) return false;
    for (size_t index = 0; index < N; ++index) {
      if (!Converter<T>::load(items[index], values[index])) return false;
    }
    return true;
  }
  static _object* cast(const std::array<T, N>& values) { return list_of(values); }
};
#endif

template <typename Map, typename Key, typename T> struct MapConverter {
  static const char* name() { return name_with<Key, T>(Container::dict); }
  static bool load(Given given, Map& values) {
    Items items(Container::dict);
    if (!items.open(given)) return false;
    // The number of buckets decides the order of an unordered map.
    if constexpr (Converter<Map>::is_hashed) values.reserve(items.size() / 2);
    for (size_t index = 0; index < items.size(); index += 2) {
      Key key{};
      T value{};
      if (!Converter<Key>::load(items[index], key)) return false;
      if (!Converter<T>::load(items[index + 1], value)) return false;
      values.emplace(std::move(key), std::move(value));
    }
    return true;
  }
  static _object* cast(const Map& values) {
    Items items(Container::dict);
    for (const auto& entry : values) {
      items.add(to_python(entry.first));
      items.add(to_python(entry.second));
    }
    return items.close();
  }
};
#ifdef LIGHT_HAS_map
template <typename Key, typename T>
struct Converter<std::map<Key, T>> : MapConverter<std::map<Key, T>, Key, T> {
  static constexpr bool is_hashed = false;
};
#endif
#ifdef LIGHT_HAS_unordered_map
template <typename Key, typename T>
struct Converter<std::unordered_map<Key, T>> : MapConverter<std::unordered_map<Key, T>, Key, T> {
  static constexpr bool is_hashed = true;
};
#endif

// Holds an argument during a call.
template <typename T> struct Argument {
  bool load(Given given) { return Converter<T>::load(given, value); }
  T value{};
};

template <> struct Argument<c10::Device> {
  bool load(Given given) { return load_value(given, value); }
  c10::Device value{c10::kCPU};
};

// Only as a whole argument: in a container, pybind11 leaves the view dangling.
template <> struct Argument<c10::IntArrayRef> {
  bool load(Given given) {
    if (!load_sizes(given, sizes)) return false;
    new (&value) c10::IntArrayRef(sizes.data(), sizes.size());
    return true;
  }
  std::vector<int64_t> sizes;
  c10::IntArrayRef value;
};

// pybind11 makes a tuple as a temporary, which a plain reference cannot take.
template <typename T> constexpr bool can_be_passed = true;
template <typename... Ts> constexpr bool can_be_passed<std::tuple<Ts...>&> = false;
template <typename T, typename U> constexpr bool can_be_passed<std::pair<T, U>&> = false;

}  // namespace kernelbench_light
