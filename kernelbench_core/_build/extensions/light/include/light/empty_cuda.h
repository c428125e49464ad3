// ATen/cuda/EmptyTensor.h.
#pragma once

#include <ATen/ATen.h>

namespace at::detail {

TensorBase empty_cuda(IntArrayRef size, ScalarType dtype, std::optional<Device> device,
                      std::optional<MemoryFormat> format);
TensorBase empty_strided_cuda(IntArrayRef size, IntArrayRef stride, ScalarType dtype,
                              std::optional<Device> device);
LIGHT_DEFINE_EMPTY(cuda)

}  // namespace at::detail
