// at::Tensor. Its methods that are ATen operators come from the real header, in chosen/.
#pragma once

#include <ATen/core/Reduction.h>
#include <light/arguments.h>
#ifdef LIGHT_HAS_accessors
#include <ATen/core/TensorAccessor.h>
#endif

namespace at {

class TensorBase : public kernelbench_light::Handle {
 public:
  TensorBase() = default;
  TensorBase(const TensorBase&) = default;
  TensorBase(TensorBase&&) = default;
  TensorBase& operator=(const TensorBase&) & = default;
  TensorBase& operator=(TensorBase&&) & = default;

  caffe2::TypeMeta dtype() const { return caffe2::TypeMeta::fromScalarType(scalar_type()); }
  TensorOptions options() const { return TensorOptions(dtype()).device(device()).layout(layout()); }

  void* data_ptr() const { return kernelbench_light::address(*this); }
  void* mutable_data_ptr() const { return data_ptr(); }
  const void* const_data_ptr() const { return kernelbench_light::address_to_read(*this); }
  // libtorch's own, so that a type which it lacks fails to load, as it does in a full build.
  template <typename T> T* data_ptr() const;
  template <typename T> T* mutable_data_ptr() const;
  template <typename T> const T* const_data_ptr() const {
    return data_ptr<std::remove_const_t<T>>();
  }

#ifdef LIGHT_HAS_accessors
  template <typename T, size_t N> TensorAccessor<T, N> accessor() const& {
    return {indexed<T, N>(), sizes().data(), strides().data()};
  }
  template <typename T, size_t N, template <typename> class Traits = DefaultPtrTraits>
  PackedTensorAccessor32<T, N, Traits> packed_accessor32() const& {
    TORCH_CHECK(numel() <= INT32_MAX, "The tensor is too large for packed_accessor32.");
    return {indexed<T, N>(), sizes().data(), strides().data()};
  }
  template <typename T, size_t N, template <typename> class Traits = DefaultPtrTraits>
  PackedTensorAccessor64<T, N, Traits> packed_accessor64() const& {
    return {indexed<T, N>(), sizes().data(), strides().data()};
  }
  // An accessor would outlive a temporary's data.
  template <typename T, size_t N> void accessor() && = delete;
  template <typename T, size_t N, template <typename> class = DefaultPtrTraits>
  void packed_accessor32() && = delete;
  template <typename T, size_t N, template <typename> class = DefaultPtrTraits>
  void packed_accessor64() && = delete;

 private:
  template <typename T, size_t N> T* indexed() const {
    static_assert(N > 0);
    TORCH_CHECK(dim() == N, "TensorAccessor expected ", N, " dims but tensor has ", dim());
    return data_ptr<std::remove_const_t<T>>();
  }
#endif

 protected:  // a Tensor's alone, or else of another type here
  using Handle::contiguous;
  using Handle::cpu;
  using Handle::cuda;
};

// What the deprecated `type()` returns.
class DeprecatedTypeProperties {
 public:
  ScalarType scalarType() const { return scalar_type_; }
  bool is_cuda() const { return is_cuda_; }

 private:
  friend class Tensor;
  explicit DeprecatedTypeProperties(const TensorBase& tensor)
      : scalar_type_(tensor.scalar_type()), is_cuda_(tensor.is_cuda()) {}
  ScalarType scalar_type_;
  bool is_cuda_;
};

class Tensor : public TensorBase {
 public:
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) = default;
  explicit Tensor(const TensorBase& base) : TensorBase(base) {}
  Tensor(TensorBase&& base) : TensorBase(static_cast<TensorBase&&>(base)) {}

  // Assigning to a variable rebinds it. Assigning to a temporary, like `x[0]`, writes its values.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & = default;
  Tensor& operator=(const TensorBase& base) & { return *this = Tensor(base); }
  Tensor& operator=(TensorBase&& base) & { return *this = Tensor(static_cast<TensorBase&&>(base)); }
  Tensor& operator=(const Tensor& values) && {
    kernelbench_light::assign(*this, values);
    return *this;
  }
  Tensor& operator=(const Scalar& value) && {
    kernelbench_light::assign(*this, value);
    return *this;
  }

#define LIGHT_DEFINE(symbol, Other)                        \
  Tensor& operator symbol(const Other& other) {            \
    kernelbench_light::update(*this, #symbol[0], other);   \
    return *this;                                          \
  }
  LIGHT_DEFINE(+=, Tensor) LIGHT_DEFINE(+=, Scalar) LIGHT_DEFINE(-=, Tensor) LIGHT_DEFINE(-=, Scalar)
  LIGHT_DEFINE(*=, Tensor) LIGHT_DEFINE(*=, Scalar) LIGHT_DEFINE(/=, Tensor) LIGHT_DEFINE(/=, Scalar)
#undef LIGHT_DEFINE
  Tensor operator-() const { return kernelbench_light::negate(*this); }
  Tensor operator[](int64_t index) const { return kernelbench_light::pick(*this, index); }

  DeprecatedTypeProperties type() const { return DeprecatedTypeProperties(*this); }

  using TensorBase::contiguous;
  using TensorBase::cpu;
  using TensorBase::cuda;
  using TensorBase::size;
  using TensorBase::stride;
#include <chosen/method_declarations.h>

  // The overloads that torch writes by hand. See `HANDWRITTEN` in operators.py.
#ifdef LIGHT_HAS_item
  template <typename T> T item() const;  // libtorch's own
#endif
#ifdef LIGHT_HAS_to
  Tensor to(caffe2::TypeMeta dtype, bool non_blocking = false, bool copy = false) const {
    return to(dtype.toScalarType(), non_blocking, copy);
  }
  Tensor to(Device device, caffe2::TypeMeta dtype, bool non_blocking = false,
            bool copy = false) const {
    return to(device, dtype.toScalarType(), non_blocking, copy);
  }
#endif
#ifdef LIGHT_HAS_std
  Tensor std(int dim) const { return std(IntArrayRef{dim}); }
#endif
#ifdef LIGHT_HAS_var
  Tensor var(int dim) const { return var(IntArrayRef{dim}); }
#endif
};

#define LIGHT_DEFINE_FOR(symbol, name, X, Y) \
  inline Tensor operator symbol(const X& x, const Y& y) { return kernelbench_light::name(x, y); }
#define LIGHT_DEFINE(symbol, name)               \
  LIGHT_DEFINE_FOR(symbol, name, Tensor, Tensor) \
  LIGHT_DEFINE_FOR(symbol, name, Tensor, Scalar) \
  LIGHT_DEFINE_FOR(symbol, name, Scalar, Tensor)
LIGHT_OPERATORS(LIGHT_DEFINE)
#undef LIGHT_DEFINE
#undef LIGHT_DEFINE_FOR

inline std::optional<Device> device_of(const Tensor& tensor) {
  if (!tensor.defined()) return std::nullopt;
  return tensor.device();
}

}  // namespace at
