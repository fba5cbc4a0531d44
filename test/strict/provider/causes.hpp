// The provider's own error numbers, which a program sees as prov_errno, and their words.
#pragma once

#include <rdma/fi_eq.h>

#include <cstddef>

namespace strict {

/// These lie above libfabric's error numbers. Any other cause is one of those.
namespace cause {
inline constexpr int kInjected = 1001;
inline constexpr int kLinkDown = 1002;
inline constexpr int kRemoteAccess = 1003;
}  // namespace cause

/// The positive fi_errno that stands for a cause.
int error_of(int cause);

/// fi_cq_strerror. The error data of a completion is the name of its NIC.
const char* completion_error_text(fid_cq* queue, int cause, const void* data, char* buffer,
                                  std::size_t size);

/// fi_eq_strerror. The error data of an event is the peer's, so it is left out.
const char* event_error_text(fid_eq* queue, int cause, const void* data, char* buffer,
                             std::size_t size);

}  // namespace strict
