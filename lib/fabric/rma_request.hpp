#pragma once

#include <cstddef>
#include <cstdint>

namespace yonder::fabric {

/// One read or write of any size. The caller keeps it in place until it completes.
class RmaRequest {
 public:
  bool write = false;
  std::byte* local = nullptr;
  void* local_descriptor = nullptr;
  std::uint64_t remote_address = 0;
  std::uint64_t remote_key = 0;
  std::uint64_t size = 0;

  /// Rail::poll calls this once the bytes are in place, which for a write means at the target.
  virtual void on_complete() = 0;

  virtual ~RmaRequest() = default;

 private:
  friend class RmaQueue;
  std::uint64_t posted_ = 0;
  unsigned outstanding_ = 0;
  bool flushing_ = false;
  RmaRequest* next_ = nullptr;
};

}  // namespace yonder::fabric
