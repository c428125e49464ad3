// ATen/EmptyTensor.h: allocating without the dispatcher. ATen/ATen.h includes it.
#pragma once

#include <light/tensor.h>

// The declarations are of libtorch's own functions. But a TensorOptions has another layout there,
// so it is passed in its parts.
#define LIGHT_DEFINE_EMPTY(device_type)                                                           \
  TensorBase empty_##device_type(IntArrayRef, std::optional<ScalarType>, std::optional<Layout>,   \
                                 std::optional<Device>, std::optional<bool>,                      \
                                 std::optional<MemoryFormat>);                                    \
  TensorBase empty_strided_##device_type(IntArrayRef, IntArrayRef, std::optional<ScalarType>,     \
                                         std::optional<Layout>, std::optional<Device>,            \
                                         std::optional<bool>);                                    \
  inline TensorBase empty_##device_type(IntArrayRef size, const TensorOptions& options) {         \
    return empty_##device_type(size, optTypeMetaToScalarType(options.dtype_opt()),                \
                               options.layout_opt(), options.device_opt(),                        \
                               options.pinned_memory_opt(), options.memory_format_opt());         \
  }                                                                                               \
  inline TensorBase empty_strided_##device_type(IntArrayRef size, IntArrayRef stride,             \
                                                const TensorOptions& options) {                   \
    return empty_strided_##device_type(size, stride, optTypeMetaToScalarType(options.dtype_opt()), \
                                       options.layout_opt(), options.device_opt(),                \
                                       options.pinned_memory_opt());                              \
  }

namespace at::detail {

TensorBase empty_cpu(IntArrayRef size, ScalarType dtype, bool pin_memory = false,
                     std::optional<MemoryFormat> format = std::nullopt);
TensorBase empty_strided_cpu(IntArrayRef size, IntArrayRef stride, ScalarType dtype,
                             bool pin_memory = false);
LIGHT_DEFINE_EMPTY(cpu)

}  // namespace at::detail
