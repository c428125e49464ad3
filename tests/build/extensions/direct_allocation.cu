#include <torch/extension.h>
#include <ATen/EmptyTensor.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/EmptyTensor.h>
#include <c10/cuda/CUDAFunctions.h>

__global__ void twice(const float* in, float* out, int64_t count) {
  int64_t index = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
  if (index < count) out[index] = 2 * in[index];
}

torch::Tensor kernel_function(torch::Tensor x) {
  using at::detail::empty_cuda;
  using at::detail::empty_strided_cuda;
  x = x.contiguous();
  for (at::Tensor each : std::vector<at::Tensor>{
           empty_cuda({2, 3}, x.options().dtype(at::kInt)),
           empty_cuda({2, 3}, at::kInt, {}, x.device(), {}, {}),
           empty_strided_cuda({2, 3}, {3, 1}, at::kInt, c10::DeviceType::CUDA),
           empty_strided_cuda({2, 3}, {3, 1}, x.options().dtype(at::kInt))}) {
    TORCH_CHECK(each.device() == x.device() && each.scalar_type() == at::kInt);
    TORCH_CHECK(each.sizes() == at::IntArrayRef({2, 3}) && each.is_contiguous());
  }
  TORCH_CHECK(x.type().is_cuda() && c10::cuda::current_device() == x.get_device());
  int threads = 8 * at::cuda::getDeviceProperties(x.get_device())->warpSize;
  auto out = empty_cuda(x.sizes(), x.scalar_type(), x.device(), std::nullopt);
  twice<<<(x.numel() + threads - 1) / threads, threads, 0, at::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), out.data_ptr<float>(), x.numel());
  return out;
}
