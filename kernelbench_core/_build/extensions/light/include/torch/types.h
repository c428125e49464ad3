#pragma once

#include <ATen/ATen.h>
#include <chosen/libraries_1.h>

namespace at {
// The factories in chosen/ hold one. It only spares them a step of the dispatcher.
struct AutoDispatchBelowADInplaceOrView {
  AutoDispatchBelowADInplaceOrView() {}
};
}  // namespace at

namespace torch {

using namespace at;
using Dtype = ScalarType;
namespace detail {}  // hides at::detail, as the real one does

constexpr Dtype kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong;
constexpr Dtype kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble;
constexpr Dtype kU8 = kByte, kI8 = kChar, kI16 = kShort, kI32 = kInt, kI64 = kLong;
constexpr Dtype kF16 = kHalf, kF32 = kFloat, kF64 = kDouble;

namespace autograd {
inline Tensor make_variable(Tensor data, bool requires_grad) {
  return kernelbench_light::as_variable(static_cast<Tensor&&>(data), requires_grad);
}
}  // namespace autograd

#include <chosen/factories.h>

}  // namespace torch

#include <chosen/macros_1.h>
