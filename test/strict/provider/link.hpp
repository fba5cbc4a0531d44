#pragma once

#include <rdma/fi_endpoint.h>

#include <array>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "frame.hpp"
#include "network.hpp"

namespace strict {

/// Moves frames, in order, over one connected tcp endpoint.
class Link : Pinned {
 public:
  /// `info` is tcp's: that of a connection request, or one with the address to connect from.
  Link(Network& network, fi_info& info);
  virtual ~Link();

  [[nodiscard]] fid_ep* tcp() const { return endpoint_.get(); }
  [[nodiscard]] bool is_connected() const { return connected_ && !broken_; }
  [[nodiscard]] bool is_broken() const { return broken_; }

  /// Readies the link for fi_connect or fi_accept. `observer`, if any, sees its events.
  void enable(TcpEvents& events, TcpEvents::Handler observer);

  /// Makes fi_connect or fi_accept once the NIC's link is not silent.
  int call(std::function<int()> action) { return events_->call(&tcp()->fid, std::move(action)); }

  /// Sends what fill() offers, as far as there is room.
  void flush();
  void shut_down(int error = FI_ECANCELED);
  void on_completion(std::size_t slot, std::size_t size, bool failed);
  /// Acts on the frames that were held back, and sends again.
  void resume();
  /// The NIC's link has begun to fail.
  void on_link_failure();

 private:
  static constexpr std::size_t kReceiveSlots = Network::kTagsPerLink / 2;

  /// Writes the next frame to send, or returns false.
  virtual bool fill(Frame& frame) = 0;
  /// Returns false to end the connection.
  virtual bool receive(Frame& frame) = 0;
  virtual void on_broken(int error) = 0;
  [[nodiscard]] virtual bool awaits_replies() const = 0;

  void on_event(const TcpEvent& event);
  void deliver(Frame& frame);
  void post_receive(std::size_t slot);
  void mark_broken(int error);
  [[nodiscard]] void* context_of(std::size_t slot) const;

  Network* network_;
  TcpEvents* events_ = nullptr;
  std::unique_ptr<std::array<Frame, Network::kTagsPerLink>> frames_;
  std::vector<std::size_t> free_send_slots_;
  Owned<fid_ep> endpoint_;  // After the frames, so that it is closed before they are freed.
  std::deque<std::unique_ptr<Frame>> held_;
  std::uint64_t first_tag_ = 0;
  bool held_in_silence_ = false;
  bool peer_has_left_ = false;
  bool connected_ = false;
  bool broken_ = false;
};

}  // namespace strict
