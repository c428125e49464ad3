#pragma once

#include <c10/cuda/CUDAStream.h>
#include <chosen/libraries_6.h>

namespace at::cuda {

// libtorch's own.
cudaDeviceProp* getCurrentDeviceProperties();
cudaDeviceProp* getDeviceProperties(DeviceIndex index);

#ifdef CUBLAS_V2_H_
inline cublasHandle_t getCurrentCUDABlasHandle() {
  return static_cast<cublasHandle_t>(kernelbench_light::cublas_handle());
}
#endif

}  // namespace at::cuda

#include <chosen/macros_6.h>
