#include "engine/batch_state.hpp"

#include "base/error.hpp"

namespace yonder::engine {

void BatchState::require_same_peer(const control::Remote& remote) const {
  if (!remotes_.empty() && &remotes_.front()->session() != &remote.session()) {
    base::fail(ErrorCode::invalid_argument, "a batch takes the regions of one peer only");
  }
}

std::uint32_t BatchState::index_of(const control::Remote& remote) const {
  const auto found = indices_.find(&remote);
  return found != indices_.end() ? found->second : static_cast<std::uint32_t>(remotes_.size());
}

std::uint32_t BatchState::index_of(const path::LocalBuffer& buffer) const {
  const auto fresh = static_cast<std::uint32_t>(buffers_.size());
  if (buffer.block) {
    const auto found = indices_.find(buffer.block.get());
    return found != indices_.end() ? found->second : fresh;
  }
  if (buffers_.empty() || buffers_.back().block ||
      buffers_.back().range.device != buffer.range.device) {
    return fresh;
  }
  // Unregistered host memory needs only its address, so one LocalBuffer serves for all of it.
  const fabric::Range& last = buffers_.back().range;
  const bool same = last.data == buffer.range.data && last.size == buffer.range.size;
  return last.device == nullptr || same ? fresh - 1 : fresh;
}

void BatchState::keep(const RemotePointer& remote, path::LocalBuffer buffer,
                      const plan::Plan::Ends& ends) {
  if (ends.remote == remotes_.size()) {
    remotes_.push_back(remote);
    indices_.emplace(remote.get(), ends.remote);
  }
  if (ends.buffer == buffers_.size()) {
    if (buffer.block) {
      indices_.emplace(buffer.block.get(), ends.buffer);
    }
    buffers_.push_back(std::move(buffer));
  }
}

void BatchState::clear() noexcept {
  plan_.clear();
  remotes_.clear();
  buffers_.clear();
  indices_.clear();
}

}  // namespace yonder::engine
