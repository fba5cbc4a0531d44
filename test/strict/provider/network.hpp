#pragma once

#include <rdma/fi_domain.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <unordered_set>

#include "tcp.hpp"
#include "waiting.hpp"

namespace strict {

class Link;

/// The tcp domain under a strict one, with the queues that its links share.
class Network : Pinned {
 public:
  /// Each link tags its tcp operations with its first tag plus a number below this.
  static constexpr std::uint64_t kTagsPerLink = 8;

  Network(fid_fabric& fabric, const fi_info& info, Nic& nic);

  [[nodiscard]] Nic& nic() const { return *nic_; }
  [[nodiscard]] fid_fabric& fabric() const { return *fabric_; }
  [[nodiscard]] fid_domain& domain() const { return *domain_; }
  [[nodiscard]] fid* completions() const { return &completions_->fid; }

  /// tcp's entry for an endpoint at the source address of `info`, one of this provider's entries.
  [[nodiscard]] Info info_for(const fi_info& info) const;

  /// Carries the connection events that RDM endpoints hide from the program.
  TcpEvents& hidden_events() { return hidden_events_; }

  /// Returns the link's first tag. No tag is used twice, as tcp reports on closed endpoints too.
  std::uint64_t add(Link& link);
  void remove(std::uint64_t first_tag) { links_.erase(first_tag); }

  /// Whether links must neither send nor act on what they receive.
  [[nodiscard]] bool holds_frames() const { return holding_ || nic_->state() == LinkState::silent; }
  /// Asks for a call of Link::resume when frames are no longer held.
  void resume_later(std::uint64_t first_tag) { waiting_.insert(first_tag); }

  /// Returns whether a link has broken since the last call.
  bool take_breaks() { return std::exchange(has_breaks_, false); }
  void note_break() { has_breaks_ = true; }

  /// Passes a bounded number of tcp completions to their links.
  void move_frames();
  void watch_from(WaitObject& wait) const;
  [[nodiscard]] bool may_sleep() const;

 private:
  bool read_completions();
  void resume_links();
  void complete(void* context, std::size_t size, bool failed);

  Nic* nic_;
  fid_fabric* fabric_;
  Info info_;
  TcpEvents hidden_events_;
  Owned<fid_domain> domain_;
  Owned<fid_cq> completions_;
  std::unordered_map<std::uint64_t, Link*> links_;
  std::uint64_t last_tag_ = 0;
  std::unordered_set<std::uint64_t> waiting_;
  std::chrono::steady_clock::time_point last_moved_;
  LinkState state_ = LinkState::up;
  bool drained_ = true;
  bool holding_ = false;
  bool has_breaks_ = false;
};

}  // namespace strict
