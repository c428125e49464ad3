// The other types that ATen's operators take.
#pragma once

#include <c10/util/ArrayRef.h>
#include <c10/util/OptionalArrayRef.h>
#include <light/options.h>

namespace c10 {

using std::make_optional;
using std::nullopt;
using std::optional;
#ifdef LIGHT_HAS_string_view
using string_view = std::string_view;
#endif

class Scalar {
 public:
  Scalar() : Scalar(int64_t{0}) {}
#define LIGHT_DEFINE(Given, Kept) \
  Scalar(Given value) { kernelbench_light::construct<Kept>(this, value); }
  LIGHT_DEFINE(int8_t, int64_t)
  LIGHT_DEFINE(int16_t, int64_t)
  LIGHT_DEFINE(int32_t, int64_t)
  LIGHT_DEFINE(int64_t, int64_t)
  LIGHT_DEFINE(long long, int64_t)
  LIGHT_DEFINE(uint8_t, int64_t)
  LIGHT_DEFINE(uint16_t, int64_t)
  LIGHT_DEFINE(uint32_t, int64_t)
  LIGHT_DEFINE(uint64_t, uint64_t)
  LIGHT_DEFINE(float, double)
  LIGHT_DEFINE(double, double)
#undef LIGHT_DEFINE
  template <typename T, std::enable_if_t<std::is_same_v<T, bool>, int> = 0> Scalar(T value) {
    kernelbench_light::construct<bool>(this, value);
  }

  template <typename T> T to() const { return kernelbench_light::value_of<T>(*this); }
  bool toBool() const { return to<bool>(); }
  int toInt() const { return to<int>(); }
  int64_t toLong() const { return to<int64_t>(); }
  float toFloat() const { return to<float>(); }
  double toDouble() const { return to<double>(); }

 private:
  alignas(16) char bytes_[32];
};

// Each destructor below is empty but not trivial, which decides how a value is passed in a call.

class SymInt {
 public:
  SymInt(int64_t value) : value_(value) {
    if (value < -(int64_t{1} << 62)) promote_to_negative();  // torch keeps tags in those bits
  }
  ~SymInt() {}

 private:
  void promote_to_negative();  // libc10's own
  int64_t value_;
};

using SymIntArrayRef = ArrayRef<SymInt>;
inline SymIntArrayRef fromIntArrayRefSlow(IntArrayRef sizes) {
  return kernelbench_light::as_symbolic(sizes);
}

template <typename T> class IListRef {
 public:
  IListRef(const std::initializer_list<T>& items) { kernelbench_light::construct_list(this, items); }
  template <typename Items,
            typename = std::enable_if_t<std::is_constructible_v<ArrayRef<T>, const Items&>>>
  IListRef(const Items& items) {
    kernelbench_light::construct_list(this, items);
  }

 private:
  alignas(8) char bytes_[24];
};

// Operators' signatures name these. A kernel cannot make one, so can only leave it out.
template <typename T> class List;
class DispatchKeySet;
class Stream;
class SymBool;
enum class QScheme : uint8_t;
struct Storage {
  ~Storage() {}

 private:
  Storage();
  void* impl_;
};

}  // namespace c10

namespace at {

struct Generator {
  ~Generator() {}

 private:
  Generator();
  void* impl_;
};
struct Dimname {
 private:
  Dimname();
  uint32_t name_, type_;
};

using DimnameList = ArrayRef<Dimname>;
using ITensorListRef = IListRef<Tensor>;
using OptionalIntArrayRef = OptionalArrayRef<int64_t>;
using OptionalSymIntArrayRef = OptionalArrayRef<SymInt>;
using TensorList = ArrayRef<Tensor>;

}  // namespace at
