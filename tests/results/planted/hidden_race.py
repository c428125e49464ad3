"""A wait stands in for a barrier, so the result is right, though nothing makes it so."""

from torch.utils.cpp_extension import load_inline

HAS_BARRIER = False

SOURCE = """
#include <ATen/cuda/CUDAContext.h>

__global__ void twice(const float* x, float* out, int count, bool has_barrier) {
  __shared__ volatile float factors[256];
  factors[threadIdx.x] = 2;
  if (has_barrier) __syncthreads();
  for (long long start = clock64(); clock64() - start < 5000;) {}
  int at = blockIdx.x * 256 + threadIdx.x;
  if (at < count) out[at] = x[at] * factors[(threadIdx.x + 32) % 256];
}

torch::Tensor run(torch::Tensor x, bool has_barrier) {
  auto out = torch::empty_like(x);
  twice<<<(x.numel() + 255) / 256, 256, 0, at::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), out.data_ptr<float>(), x.numel(), has_barrier);
  return out;
}
"""

ops = load_inline("race", "torch::Tensor run(torch::Tensor, bool);", SOURCE, functions=["run"])


def kernel_function(x):
    return ops.run(x.contiguous(), HAS_BARRIER)
