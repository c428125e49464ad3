// The support library: light/support.h, implemented with torch's real headers.
#include <ATen/ATen.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/variable.h>
#include <torch/csrc/utils/pybind.h>
#ifdef LIGHT_WITH_CUDA
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#endif

#include <light/support.h>

#include <deque>
#include <sstream>

namespace py = pybind11;
using at::Tensor;
using c10::Scalar;

// If torch changes one of these, this library fails to build and every build is a full one.
#define CHECK_LAYOUT(Type, size, alignment) \
  static_assert(sizeof(Type) == size && alignof(Type) == alignment);
CHECK_LAYOUT(Tensor, 8, 8)
CHECK_LAYOUT(Scalar, 32, 16)
CHECK_LAYOUT(c10::SymInt, 8, 8)
CHECK_LAYOUT(c10::Device, 2, 1)
CHECK_LAYOUT(c10::IntArrayRef, 16, 8)
CHECK_LAYOUT(at::ITensorListRef, 24, 8)
CHECK_LAYOUT(at::Generator, 8, 8)
static_assert(std::is_trivially_copyable_v<c10::Device>);
static_assert(std::is_trivially_copyable_v<c10::IntArrayRef>);
static_assert(std::is_trivially_destructible_v<at::ITensorListRef>);
#define CHECK_NUMBER(name, number) static_assert(int(c10::ScalarType::name) == number);
LIGHT_SCALAR_TYPES(CHECK_NUMBER)
static_assert(int(c10::kCPU) == 0 && int(c10::kCUDA) == 1 && int(c10::kStrided) == 0);
static_assert(int(c10::MemoryFormat::Contiguous) == 0 && int(c10::MemoryFormat::Preserve) == 1);
static_assert(int(c10::MemoryFormat::ChannelsLast) == 2);
static_assert(int(c10::MemoryFormat::ChannelsLast3d) == 3);
// The light build reports AT_DISPATCH on `x.type()` as the kernel's own error.
constexpr auto dispatch_on = [](auto& type) -> decltype(::detail::scalar_type(type)) { return {}; };
static_assert(std::is_invocable_v<decltype(dispatch_on), c10::ScalarType&>);
static_assert(!std::is_invocable_v<decltype(dispatch_on), at::DeprecatedTypeProperties&>);

namespace kernelbench_light {

// Tensors.

static Tensor& real(const Handle& handle) {
  return *reinterpret_cast<Tensor*>(const_cast<Handle*>(&handle));
}

Handle::Handle() noexcept { new (this) Tensor(); }
Handle::Handle(const Handle& other) noexcept { new (this) Tensor(real(other)); }
Handle::Handle(Handle&& other) noexcept { new (this) Tensor(std::move(real(other))); }
Handle::~Handle() { real(*this).~Tensor(); }
Handle& Handle::operator=(const Handle& other) noexcept {
  real(*this) = real(other);
  return *this;
}
Handle& Handle::operator=(Handle&& other) noexcept {
  real(*this) = std::move(real(other));
  return *this;
}

#define DEFINE_PROPERTY(type, name) \
  type Handle::name() const { return real(*this).name(); }
LIGHT_PROPERTIES(DEFINE_PROPERTY)
int64_t Handle::size(int64_t dim) const { return real(*this).size(dim); }
int64_t Handle::stride(int64_t dim) const { return real(*this).stride(dim); }
bool Handle::is_contiguous(c10::MemoryFormat as) const { return real(*this).is_contiguous(as); }
Tensor Handle::contiguous(c10::MemoryFormat as) const { return real(*this).contiguous(as); }

void* address(const Handle& tensor) { return real(tensor).data_ptr(); }
const void* address_to_read(const Handle& tensor) { return real(tensor).const_data_ptr(); }
Tensor as_variable(Tensor tensor, bool requires_grad) {
  return torch::autograd::make_variable(std::move(tensor), requires_grad);
}
Tensor pick(const Tensor& tensor, int64_t index) { return tensor[index]; }
Tensor negate(const Tensor& tensor) { return -tensor; }
void assign(Tensor& target, const Tensor& values) { target.copy_(values); }
void assign(Tensor& target, const Scalar& value) { target.fill_(value); }

template <typename Other> void update(Tensor& target, char operation, const Other& other) {
  if (operation == '+') target += other;
  if (operation == '-') target -= other;
  if (operation == '*') target *= other;
  if (operation == '/') target /= other;
}
template void update(Tensor&, char, const Tensor&);
template void update(Tensor&, char, const Scalar&);

#define DEFINE_OPERATOR(symbol, name)                                    \
  Tensor name(const Tensor& x, const Tensor& y) { return x symbol y; }   \
  Tensor name(const Tensor& x, const Scalar& y) { return x symbol y; }   \
  Tensor name(const Scalar& x, const Tensor& y) { return x symbol y; }
LIGHT_OPERATORS(DEFINE_OPERATOR)

// Operators' other arguments.

template <typename T> void construct(Scalar* place, T value) { new (place) Scalar(value); }
template void construct(Scalar*, bool);
template void construct(Scalar*, int64_t);
template void construct(Scalar*, uint64_t);
template void construct(Scalar*, double);

template <typename T> T value_of(const Scalar& scalar) { return scalar.to<T>(); }
template bool value_of(const Scalar&);
template int value_of(const Scalar&);
template int64_t value_of(const Scalar&);
template float value_of(const Scalar&);
template double value_of(const Scalar&);

void construct_list(void* place, at::TensorList tensors) { new (place) at::ITensorListRef(tensors); }
c10::SymIntArrayRef as_symbolic(c10::IntArrayRef sizes) { return c10::fromIntArrayRefSlow(sizes); }
c10::Device parse_device(const char* text) { return c10::Device(text); }
c10::ScalarType default_dtype() { return c10::get_default_dtype_as_scalartype(); }
const char* name_of(c10::ScalarType type) { return c10::toString(type); }
const char* cpp_name_of(c10::ScalarType type) {
  static thread_local std::string name;
  return (name = c10::str(c10::scalarTypeToTypeMeta(type))).c_str();
}

// Messages.

static std::ostringstream& text_of(void* stream) {
  return *static_cast<std::ostringstream*>(stream);
}

Message::Message() : stream_(new std::ostringstream) {}
Message::Message(Message&& other) noexcept : stream_(std::exchange(other.stream_, nullptr)) {}
Message::~Message() { delete static_cast<std::ostringstream*>(stream_); }

#define DEFINE_ADD(Type) \
  void Message::add(Type value) { text_of(stream_) << value; }
DEFINE_ADD(const char*) DEFINE_ADD(char) DEFINE_ADD(long long) DEFINE_ADD(unsigned long long)
DEFINE_ADD(double) DEFINE_ADD(const void*) DEFINE_ADD(c10::IntArrayRef) DEFINE_ADD(c10::Device)
DEFINE_ADD(c10::DeviceType) DEFINE_ADD(c10::ScalarType)
void Message::add(const Message& other) { text_of(stream_) << text_of(other.stream_).str(); }

void Message::raise(const char* error, const char* if_empty) const {
  std::string text = text_of(stream_).str(), name = error;
  if (text.empty()) text = if_empty;
  if (name == "IndexError") C10_THROW_ERROR(IndexError, text);
  if (name == "NotImplementedError") C10_THROW_ERROR(NotImplementedError, text);
  if (name == "TypeError") C10_THROW_ERROR(TypeError, text);
  if (name == "ValueError") C10_THROW_ERROR(ValueError, text);
  C10_THROW_ERROR(Error, text);
}

// Converting.

using py::detail::make_caster;

template <typename T> const char* python_name() {
  static constexpr auto name = make_caster<T>::name;
  return name.text;
}
template <> const char* python_name<void>() { return python_name<py::detail::void_type>(); }

template <typename T> bool load_value(Given given, T& value) {
  make_caster<T> caster;
  if (!caster.load(given.object, given.converts)) return false;
  value = py::detail::cast_op<T>(std::move(caster));
  return true;
}

template <typename T> bool load_sizes(Given given, T& values) {
  make_caster<c10::IntArrayRef> caster;
  if (!caster.load(given.object, given.converts)) return false;
  values = py::detail::cast_op<c10::IntArrayRef>(caster).vec();
  return true;
}
template bool load_sizes(Given, std::vector<int64_t>&);

template <typename T> _object* cast_value(const T& value) {
  return py::cast(value).release().ptr();
}

#define CONVERT_RESULT(T)                \
  template const char* python_name<T>(); \
  template PyObject* cast_value(T const&);
#define CONVERT(T) CONVERT_RESULT(T) template bool load_value(Given, T&);
#define CONVERT_INTEGER(T) CONVERT(signed T) CONVERT(unsigned T)
CONVERT_INTEGER(char) CONVERT_INTEGER(short) CONVERT_INTEGER(int) CONVERT_INTEGER(long)
CONVERT_INTEGER(long long) CONVERT(bool) CONVERT(float) CONVERT(double) CONVERT(std::string)
CONVERT(Tensor) CONVERT(Scalar) CONVERT(c10::ScalarType) CONVERT(c10::Device)
CONVERT_RESULT(const char*) CONVERT_RESULT(c10::IntArrayRef)

PyObject* none() { return py::none().release().ptr(); }
bool is_none(PyObject* object) { return object == Py_None; }

const char* python_name(Container container, const char* const* items, size_t length) {
  struct Item {};  // pybind11 writes % for a class
  static std::deque<std::string> kept;
  std::string& name = kept.emplace_back();
  auto fill = [&name](const char* blank, const std::string& text) {
    name.replace(name.find(blank), 1, text);
  };
  if (container == Container::array) {
    name = python_name<std::array<Item, 1>>();
    fill("1", std::to_string(length));
  }
  if (container == Container::dict) name = python_name<std::map<Item, Item>>();
  if (container == Container::list) name = python_name<std::vector<Item>>();
  if (container == Container::optional) name = python_name<std::optional<Item>>();
  if (container == Container::tuple) name = python_name<std::tuple<Item>>();
  for (; *items; ++items) {
    fill("%", std::string(*items) + (container == Container::tuple && items[1] ? ", %" : ""));
  }
  return name.c_str();
}

// Enough of a list and of a map for pybind11's converters to fill it.
struct Objects : std::vector<py::object> {
  void emplace(py::object key, py::object value) { insert(end(), {key, value}); }
};

static Objects& objects_of(void* objects) { return *static_cast<Objects*>(objects); }

template <typename Caster> static bool open_with(Given given, Objects& objects) {
  Caster caster;
  if (!caster.load(given.object, given.converts)) return false;
  objects = static_cast<Objects&&>(std::move(caster));
  return true;
}

Items::Items(Container container) : container_(container), objects_(new Objects) {}
Items::~Items() { delete &objects_of(objects_); }
size_t Items::size() const { return objects_of(objects_).size(); }
Given Items::operator[](size_t index) const { return {objects_of(objects_)[index].ptr(), converts_}; }

bool Items::open(Given given, size_t length) {
  Objects& objects = objects_of(objects_);
  converts_ = given.converts;
  if (container_ == Container::list) {
    return open_with<py::detail::list_caster<Objects, py::object>>(given, objects);
  }
  if (container_ == Container::dict) {
    return open_with<py::detail::map_caster<Objects, py::object, py::object>>(given, objects);
  }
  // The real converter needs the length as a constant. It takes any sequence, even a string.
  if (!py::isinstance<py::sequence>(given.object)) return false;
  auto sequence = py::reinterpret_borrow<py::sequence>(given.object);
  if (sequence.size() != length) return false;
  for (size_t index = 0; index < length; ++index) objects.push_back(sequence[index]);
  return true;
}

void Items::add(PyObject* owned) {
  if (!owned) throw py::error_already_set();
  objects_of(objects_).push_back(py::reinterpret_steal<py::object>(owned));
}

PyObject* Items::close() const {
  const std::vector<py::object>& objects = objects_of(objects_);
  if (container_ == Container::list) return cast_value(objects);
  if (container_ == Container::tuple) return py::tuple(py::cast(objects)).release().ptr();
  py::dict entries;
  for (size_t index = 0; index < objects.size(); index += 2) {
    entries[objects[index]] = objects[index + 1];
  }
  return entries.release().ptr();
}

// Bindings.

// Fills in at run time the record that pybind11 makes from a function's C++ type.
class Binding : public py::cpp_function {
 public:
  Binding(py::handle module, const Function& function) {
    auto record = make_function_record();
    py::object earlier = py::getattr(module, function.name, py::none());
    record->name = const_cast<char*>(function.name);
    record->doc = const_cast<char*>(function.doc);
    record->scope = module;
    record->sibling = earlier;
    record->nargs_pos = function.arity;
    record->data[0] = function.target;
    record->data[1] = reinterpret_cast<void*>(function.call);
    record->impl = function.is_wrapped ? call_wrapped : call_plainly;
    std::string signature = "(";
    for (size_t index = 0; index < function.arity; ++index) {
      signature += c10::str(index ? ", {" : "{", function.types[index + 1], "}");
      if (!function.parameters) continue;
      const auto& [name, preset, converts] = function.parameters[index];
      record->args.emplace_back(name, nullptr, py::handle(preset).inc_ref(), converts, /*none=*/true);
    }
    signature += c10::str(") -> ", function.types[0]);
    const std::type_info* no_classes = nullptr;
    initialize_generic(std::move(record), signature.c_str(), &no_classes, function.arity);
  }

 private:
  static py::handle call_plainly(py::detail::function_call& call) {
    c10::SmallVector<Given, 24> arguments;
    for (size_t index = 0; index < call.args.size(); ++index) {
      arguments.push_back({call.args[index].ptr(), call.args_convert[index]});
    }
    auto attempt = reinterpret_cast<decltype(Function::call)>(call.func.data[1]);
    PyObject* result;
    return attempt(call.func.data[0], arguments.data(), result) ? result : PYBIND11_TRY_NEXT_OVERLOAD;
  }

  static py::handle call_wrapped(py::detail::function_call& call) {
    HANDLE_TH_ERRORS
    return call_plainly(call);
    END_HANDLE_TH_ERRORS_PYBIND
  }
};

void define(PyObject* module, const Function& function) {
  py::setattr(module, function.name, Binding(module, function));
}

void document(PyObject* module, const char* text) { py::handle(module).doc() = text; }

PyObject* make_module(const char* name, void (*fill)(PyObject* module)) {
  HANDLE_TH_ERRORS
  auto definition = new PyModuleDef{PyModuleDef_HEAD_INIT, name, nullptr, -1};
  auto module = py::reinterpret_steal<py::object>(PyModule_Create(definition));
  fill(module.ptr());
  return module.release().ptr();
  END_HANDLE_TH_ERRORS
}

#ifdef LIGHT_WITH_CUDA

void* cuda_stream(int8_t index, bool is_default) {
  using namespace c10::cuda;
  return (is_default ? getDefaultCUDAStream(index) : getCurrentCUDAStream(index)).stream();
}

int8_t enter_cuda_device(c10::Device device) {
  TORCH_CHECK(device.is_cuda(), "A CUDA guard was given the device ", device, ".");
  c10::cuda::impl::CUDAGuardImpl guard;
  return (device.has_index() ? guard.exchangeDevice(device) : guard.getDevice()).index();
}

void leave_cuda_device(int8_t previous_index) noexcept {
  c10::cuda::impl::CUDAGuardImpl().uncheckedSetDevice({c10::kCUDA, previous_index});
}

void check_cuda(int status) { C10_CUDA_CHECK(static_cast<cudaError_t>(status)); }
void* cublas_handle() { return at::cuda::getCurrentCUDABlasHandle(); }

#endif

}  // namespace kernelbench_light
