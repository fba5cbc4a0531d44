#include "causes.hpp"

#include <rdma/fi_errno.h>

#include <string>

namespace strict {
namespace {

const char* words_for(int cause) {
  switch (cause) {
    case cause::kInjected:
      return "injected failure";
    case cause::kLinkDown:
      return "the link is down";
    case cause::kRemoteAccess:
      return "remote access error";
    case FI_EACCES:
      return "local protection error";
    case FI_ECANCELED:
      return "the operation was flushed";
    case FI_ECONNREFUSED:
      return "the peer refused the connection";
    default:
      return fi_strerror(cause);
  }
}

const char* error_text(int cause, const char* nic, char* buffer, std::size_t size) {
  if (buffer == nullptr || size == 0) {
    return words_for(cause);
  }
  const std::string text = words_for(cause) + (nic == nullptr ? "" : " (" + std::string(nic) + ")");
  buffer[text.copy(buffer, size - 1)] = '\0';
  return buffer;
}

}  // namespace

int error_of(int cause) {
  if (cause == cause::kInjected || cause == cause::kLinkDown) {
    return FI_EIO;
  }
  return cause == cause::kRemoteAccess ? FI_EACCES : cause;
}

const char* completion_error_text(fid_cq* /*queue*/, int cause, const void* data, char* buffer,
                                  std::size_t size) {
  return error_text(cause, static_cast<const char*>(data), buffer, size);
}

const char* event_error_text(fid_eq* /*queue*/, int cause, const void* /*data*/, char* buffer,
                             std::size_t size) {
  return error_text(cause, nullptr, buffer, size);
}

}  // namespace strict
