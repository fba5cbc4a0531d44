#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "base/reason.hpp"
#include "memory/device.hpp"
#include "yonder/descriptor.hpp"

namespace yonder::peer {

class Session;

/// A peer's region, as the initiator sees it. The owner is told when this object is destroyed.
class Remote {
 public:
  /// Says how the local path reads the region.
  struct Source {
    const std::byte* origin = nullptr;  ///< The region's first byte.
    bool mapped = false;               ///< If false, `origin` is an address in the owner's process.
    memory::Device* reader = nullptr;  ///< The one device whose kernels can use the mapping.
    /// If set, the region can be neither mapped nor read by address.
    base::Reason fallback_reason;
  };

  /// `wanted` has the name, or the owner and id, to open it by.
  Remote(std::shared_ptr<Session> session, Descriptor wanted);
  Remote(const Remote&) = delete;
  Remote& operator=(const Remote&) = delete;
  ~Remote();

  [[nodiscard]] Session& session() const { return *session_; }
  /// Maps the region on first use, which can be slow. GPU memory is mapped for the device `reader`.
  const Source& source(memory::Device* reader) {
    if (!has_source_.load(std::memory_order_acquire)) {
      find_source(reader);
    }
    return source_;
  }

  /// Maps the region for the application, in `memory`. Throws ErrorCode::unsupported, with the
  /// reason, if the region is open but cannot be mapped.
  std::shared_ptr<memory::View> view(Memory memory);
  /// Cuts the application's mappings off from the owner's memory. Call it once the region is
  /// revoked or the session has closed.
  void sever_views() noexcept;

  /// Unmaps the owner's GPU memory, so that it can be freed. Call it only once the region is
  /// revoked and the first lane's steps have finished with it.
  void unmap_device_memory();

  const std::uint64_t handle;
  std::atomic<bool> revoked = false;
  std::atomic<std::uint32_t> attached_lanes = 0;

  // These come from the owner's reply on the first lane, and do not change after Session::open.
  Descriptor descriptor;
  std::uint64_t address = 0;
  memory::Share share;
  base::Reason no_share_reason;

 private:
  void find_source(memory::Device* reader);
  [[nodiscard]] std::string no_view_reason() const;

  std::shared_ptr<Session> session_;
  std::mutex source_mutex_;
  std::atomic<bool> has_source_ = false;
  Source source_;
  std::shared_ptr<const std::byte> mapping_;
  std::vector<std::weak_ptr<memory::View>> views_;
};

}  // namespace yonder::peer
