#pragma once

#include <ATen/ATen.h>
#include <c10/cuda/CUDAException.h>
#include <chosen/libraries_4.h>

namespace c10::cuda {

DeviceIndex current_device();  // libtorch's own

class CUDAStream {
 public:
  operator cudaStream_t() const { return stream_; }
  cudaStream_t stream() const { return stream_; }
  void synchronize() const { C10_CUDA_CHECK(cudaStreamSynchronize(stream_)); }

 private:
  friend CUDAStream getCurrentCUDAStream(DeviceIndex);
  friend CUDAStream getDefaultCUDAStream(DeviceIndex);
  CUDAStream(DeviceIndex index, bool is_default)
      : stream_(static_cast<cudaStream_t>(kernelbench_light::cuda_stream(index, is_default))) {}

  cudaStream_t stream_;
};

inline CUDAStream getCurrentCUDAStream(DeviceIndex index = -1) { return {index, false}; }
inline CUDAStream getDefaultCUDAStream(DeviceIndex index = -1) { return {index, true}; }

}  // namespace c10::cuda

#include <chosen/macros_4.h>
