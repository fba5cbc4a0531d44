#pragma once

#include <rdma/fi_domain.h>

#include <cstddef>
#include <cstdint>
#include <unordered_map>

#include "tcp.hpp"
#include "waiting.hpp"

namespace strict {

class Link;

/// The tcp domain under a strict one, with the queues that its links share.
class Network : Pinned {
 public:
  /// Each link tags its tcp operations with its first tag plus a number below this.
  static constexpr std::uint64_t kTagsPerLink = 8;

  Network(fid_fabric& fabric, const fi_info& info);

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

  /// Passes a bounded number of tcp completions to their links.
  void move_frames();
  void watch_from(WaitObject& wait) const;
  [[nodiscard]] bool may_sleep() const;

 private:
  void complete(void* context, std::size_t size, bool failed);

  fid_fabric* fabric_;
  Info info_;
  TcpEvents hidden_events_;
  Owned<fid_domain> domain_;
  Owned<fid_cq> completions_;
  std::unordered_map<std::uint64_t, Link*> links_;
  std::uint64_t last_tag_ = 0;
  bool drained_ = true;
};

}  // namespace strict
