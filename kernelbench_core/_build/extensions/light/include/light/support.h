// What the light headers call in the support library, which is built from torch's real ones.
//
// Both sides include this file, each with its own definitions of the types that it names. Those
// have one name and one layout on both sides, so values cross without conversion. support.cpp
// asserts the layouts.
#pragma once

#include <cstddef>
#include <cstdint>

struct _object;  // PyObject

namespace at {
class Tensor;
}
namespace c10 {
template <typename T> class ArrayRef;
struct Device;
class Scalar;
class SymInt;
enum class DeviceType : int8_t;
enum class Layout : int8_t;
enum class MemoryFormat : int8_t;
enum class ScalarType : int8_t;
}  // namespace c10

#define LIGHT_SCALAR_TYPES(_)                                                                  \
  _(Byte, 0) _(Char, 1) _(Short, 2) _(Int, 3) _(Long, 4) _(Half, 5) _(Float, 6) _(Double, 7)   \
  _(ComplexHalf, 8) _(ComplexFloat, 9) _(ComplexDouble, 10) _(Bool, 11) _(BFloat16, 15)        \
  _(Float8_e5m2, 23) _(Float8_e4m3fn, 24) _(UInt16, 27) _(UInt32, 28) _(UInt64, 29)

// Methods of a tensor that take no argument, and are no ATen operator.
#define LIGHT_PROPERTIES(_)                                                                    \
  _(int64_t, dim) _(int64_t, ndimension) _(int64_t, numel) _(int64_t, element_size)            \
  _(int64_t, storage_offset) _(size_t, itemsize) _(size_t, nbytes) _(int8_t, get_device)       \
  _(bool, defined) _(bool, is_cpu) _(bool, is_cuda) _(bool, is_floating_point)                 \
  _(bool, requires_grad) _(c10::ArrayRef<int64_t>, sizes) _(c10::ArrayRef<int64_t>, strides)   \
  _(c10::Device, device) _(c10::Layout, layout) _(c10::ScalarType, scalar_type)                \
  _(at::Tensor, cpu) _(at::Tensor, cuda)

#define LIGHT_OPERATORS(_)                                                                     \
  _(+, plus) _(-, minus) _(*, times) _(/, over) _(%, modulo) _(&, both) _(|, either)           \
  _(<, below) _(<=, at_most) _(>, above) _(>=, at_least) _(==, equal) _(!=, unequal)

namespace kernelbench_light {

// One counted reference to a TensorImpl, which is all that an at::Tensor holds.
class Handle {
 public:
  Handle() noexcept;
  Handle(const Handle& other) noexcept;
  Handle(Handle&& other) noexcept;
  Handle& operator=(const Handle& other) noexcept;
  Handle& operator=(Handle&& other) noexcept;
  ~Handle();

#define LIGHT_DECLARE(type, name) type name() const;
  LIGHT_PROPERTIES(LIGHT_DECLARE)
#undef LIGHT_DECLARE
  int64_t size(int64_t dim) const;
  int64_t stride(int64_t dim) const;
  bool is_contiguous(c10::MemoryFormat format = {}) const;
  at::Tensor contiguous(c10::MemoryFormat format = {}) const;

 private:
  void* impl_;
};

void* address(const Handle& tensor);
const void* address_to_read(const Handle& tensor);
at::Tensor as_variable(at::Tensor tensor, bool requires_grad);
at::Tensor pick(const at::Tensor& tensor, int64_t index);
at::Tensor negate(const at::Tensor& tensor);
void assign(at::Tensor& target, const at::Tensor& values);
void assign(at::Tensor& target, const c10::Scalar& value);
template <typename Other> void update(at::Tensor& target, char operation, const Other& other);

#define LIGHT_DECLARE(symbol, name)                            \
  at::Tensor name(const at::Tensor& x, const at::Tensor& y);   \
  at::Tensor name(const at::Tensor& x, const c10::Scalar& y);  \
  at::Tensor name(const c10::Scalar& x, const at::Tensor& y);
LIGHT_OPERATORS(LIGHT_DECLARE)
#undef LIGHT_DECLARE

template <typename T> void construct(c10::Scalar* place, T value);
template <typename T> T value_of(const c10::Scalar& scalar);
void construct_list(void* place, c10::ArrayRef<at::Tensor> tensors);
c10::ArrayRef<c10::SymInt> as_symbolic(c10::ArrayRef<int64_t> sizes);
c10::Device parse_device(const char* text);
c10::ScalarType default_dtype();
const char* name_of(c10::ScalarType type);
const char* cpp_name_of(c10::ScalarType type);

// An error's text, kept out of the headers because <sstream> takes longer to compile than a kernel.
class Message {
 public:
  Message();
  Message(Message&& other) noexcept;
  ~Message();

  void add(const char* text);
  void add(char character);
  void add(long long number);
  void add(unsigned long long number);
  void add(double number);
  void add(const void* address);
  void add(const Message& other);
  void add(c10::ArrayRef<int64_t> sizes);
  void add(c10::Device device);
  void add(c10::DeviceType type);
  void add(c10::ScalarType type);
  [[noreturn]] void raise(const char* error, const char* if_empty) const;

 private:
  void* stream_;
};

// Python's side of a binding.
struct Given {
  _object* object;
  bool converts;  // false on the first pass over a function's overloads
};
struct Parameter {
  const char* name;
  _object* preset = nullptr;
  bool converts = true;
};
struct Function {
  const char* name;
  const char* doc;
  size_t arity;
  const char* const* types;     // the result's name in Python, then each argument's
  const Parameter* parameters;  // null if the binding names none
  bool is_wrapped;              // by torch::wrap_pybind_function
  void* target;
  bool (*call)(void* target, const Given* arguments, _object*& result);  // false if they do not fit
};
_object* make_module(const char* name, void (*fill)(_object* module));
void define(_object* module, const Function& function);
void document(_object* module, const char* text);

// These exist for the types that support.cpp lists.
template <typename T> const char* python_name();
template <typename T> bool load_value(Given given, T& value);
template <typename T> bool load_sizes(Given given, T& values);
template <typename T> _object* cast_value(const T& value);
_object* none();
bool is_none(_object* object);

enum class Container { array, dict, list, optional, tuple };
// `items` ends with null. `length` is an array's.
const char* python_name(Container container, const char* const* items, size_t length);

// What a list, a tuple or a dict holds. A dict's keys and values alternate.
class Items {
 public:
  explicit Items(Container container);
  Items(const Items&) = delete;
  ~Items();

  bool open(Given given, size_t length = 0);  // `length` is a tuple's
  size_t size() const;
  Given operator[](size_t index) const;

  void add(_object* owned);
  _object* close() const;

 private:
  Container container_;
  bool converts_ = false;
  void* objects_;
};

// These exist only where torch has CUDA and nvcc was found.
void* cuda_stream(int8_t device_index, bool is_default);
int8_t enter_cuda_device(c10::Device device);
void leave_cuda_device(int8_t previous_index) noexcept;
void check_cuda(int status);
void* cublas_handle();

}  // namespace kernelbench_light
