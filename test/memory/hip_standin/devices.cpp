#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "standin.hpp"

namespace {

thread_local int selected_device = 0;
thread_local hipError_t last_error = hipSuccess;
thread_local hipStreamCaptureMode capture_mode = hipStreamCaptureModeGlobal;

int device_count() {
  const char* setting = std::getenv("YONDER_STANDIN_DEVICES");
  return setting == nullptr ? 1 : std::stoi(setting);
}

}  // namespace

int standin::current_device() { return selected_device; }

hipError_t standin::report(hipError_t result) {
  if (result != hipSuccess) {
    last_error = result;
  }
  return result;
}

hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }

const char* hipGetErrorName(hipError_t hip_error) {
  switch (hip_error) {
    case hipErrorInvalidValue:
      return "hipErrorInvalidValue";
    case hipErrorOutOfMemory:
      return "hipErrorOutOfMemory";
    case hipErrorNoDevice:
      return "hipErrorNoDevice";
    case hipErrorInvalidHandle:
      return "hipErrorInvalidHandle";
    case hipErrorIllegalAddress:
      return "hipErrorIllegalAddress";
    case hipErrorHostMemoryAlreadyRegistered:
      return "hipErrorHostMemoryAlreadyRegistered";
    default:
      return "hipErrorUnknown";
  }
}

hipError_t hipGetDeviceCount(int* count) {
  *count = device_count();
  return standin::report(*count > 0 ? hipSuccess : hipErrorNoDevice);
}

hipError_t hipDeviceGetName(char* name, int len, hipDevice_t /*device*/) {
  std::snprintf(name, len, "HIP stand-in");
  return hipSuccess;
}

hipError_t hipDeviceGetPCIBusId(char* pciBusId, int len, int device) {
  std::snprintf(pciBusId, len, "0000:%02X:00.0", 0xC1 + device);
  return hipSuccess;
}

hipError_t hipDriverGetVersion(int* driverVersion) {
  *driverVersion = HIP_VERSION;
  return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int* pi, hipDeviceAttribute_t attr, int /*deviceId*/) {
  *pi = 0;
  return standin::report(attr == hipDeviceAttributeIsLargeBar ? hipSuccess : hipErrorInvalidValue);
}

hipError_t hipGetDevice(int* deviceId) {
  *deviceId = selected_device;
  return hipSuccess;
}

hipError_t hipSetDevice(int deviceId) {
  if (deviceId < 0 || deviceId >= device_count()) {
    return standin::report(hipErrorInvalidDevice);
  }
  selected_device = deviceId;
  return hipSuccess;
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return hipSuccess;
}
