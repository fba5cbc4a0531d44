// Defines the vendors that the build left out, so that using them gives a clear error.
#include "base/error.hpp"
#include "memory/gpu/driver.hpp"

namespace yonder::memory::gpu {

#ifndef YONDER_WITH_CUDA
constinit const Vendor cuda_vendor{
    Memory::Kind::cuda, "CUDA", "", []() -> std::unique_ptr<Driver> {
      base::fail(ErrorCode::no_device,
                 "Yonder was built without CUDA (install the CUDA Toolkit and build it again)");
    }};
#endif

#ifndef YONDER_WITH_HIP
constinit const Vendor hip_vendor{
    Memory::Kind::hip, "HIP", "", []() -> std::unique_ptr<Driver> {
      base::fail(ErrorCode::no_device,
                 "Yonder was built without HIP (install ROCm's headers and build it again)");
    }};
#endif

}  // namespace yonder::memory::gpu
