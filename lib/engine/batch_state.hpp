#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "control/remote.hpp"
#include "path/registered_block.hpp"
#include "plan/plan.hpp"

namespace yonder::engine {

/// The contents of a Batch: a plan, and the regions and buffers that its runs number.
class BatchState {
 public:
  using RemotePointer = std::shared_ptr<control::Remote>;

  /// Calls `add(plan, ends)`, which adds pieces between the two, and keeps both if that succeeds.
  template <typename Add>
  void add(const RemotePointer& remote, Span local, Add add) {
    require_same_peer(*remote);
    const path::LocalBuffer buffer = path::LocalBuffer::of(local);
    const plan::Plan::Ends ends{remote->descriptor(), local, index_of(*remote), index_of(buffer)};
    add(plan_, ends);
    keep(remote, buffer, ends);
  }
  void clear() noexcept;

  [[nodiscard]] const plan::Plan& plan() const { return plan_; }
  [[nodiscard]] const std::vector<RemotePointer>& remotes() const { return remotes_; }
  [[nodiscard]] const std::vector<path::LocalBuffer>& buffers() const { return buffers_; }

 private:
  void require_same_peer(const control::Remote& remote) const;
  [[nodiscard]] std::uint32_t index_of(const control::Remote& remote) const;
  [[nodiscard]] std::uint32_t index_of(const path::LocalBuffer& buffer) const;
  void keep(const RemotePointer& remote, const path::LocalBuffer& buffer,
            const plan::Plan::Ends& ends);

  plan::Plan plan_;
  std::vector<RemotePointer> remotes_;
  std::vector<path::LocalBuffer> buffers_;
  std::unordered_map<const control::Remote*, std::uint32_t> remote_indices_;
  /// Finds a buffer by the address with which it was first added.
  std::unordered_map<const std::byte*, std::uint32_t> buffer_indices_;
};

}  // namespace yonder::engine
