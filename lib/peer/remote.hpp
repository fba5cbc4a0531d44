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

/// A region on the initiator's side. The owner is told when the last user lets go.
class Remote {
 public:
  /// How the local path reads it.
  struct Source {
    const std::byte* origin = nullptr;  ///< Its first byte.
    bool mapped = false;                ///< In this process. Otherwise `origin` is the owner's.
    memory::Device* reader = nullptr;   ///< The one device whose kernels can use the mapping.
    base::Reason obstacle;              ///< If set, neither works.
  };

  /// `wanted` has the name, or the owner and id, to open it by.
  Remote(std::shared_ptr<Session> session, Descriptor wanted);
  Remote(const Remote&) = delete;
  Remote& operator=(const Remote&) = delete;
  ~Remote();

  [[nodiscard]] Session& session() const { return *session_; }
  /// Maps it on first use, which can be slow. Device memory is mapped for `reader`.
  const Source& source(memory::Device* reader) {
    if (!has_source_.load(std::memory_order_acquire)) {
      find_source(reader);
    }
    return source_;
  }

  /// Maps it for the application, in `memory`. Throws ErrorCode::unsupported, with the reason, if
  /// the region is in order but cannot be mapped.
  std::shared_ptr<memory::View> view(Memory memory);
  /// Once it is revoked, or the session has closed.
  void sever_views() noexcept;

  /// Lets the owner's GPU memory go. Only once it is revoked and the first lane is done with it.
  void unmap_device_memory();

  const std::uint64_t handle;
  std::atomic<bool> revoked = false;
  std::atomic<std::uint32_t> attached_lanes = 0;

  // The owner's answer on the first lane. These do not change once opening has returned.
  Descriptor descriptor;
  std::uint64_t address = 0;
  memory::Share share;
  base::Reason share_obstacle;

 private:
  void find_source(memory::Device* reader);
  [[nodiscard]] std::string view_obstacle() const;

  std::shared_ptr<Session> session_;
  std::mutex source_mutex_;
  std::atomic<bool> has_source_ = false;
  Source source_;
  std::shared_ptr<const std::byte> mapping_;
  std::vector<std::weak_ptr<memory::View>> views_;
};

}  // namespace yonder::peer
