#include "network.hpp"

#include <array>

#include "link.hpp"
#include "memory.hpp"

namespace strict {
namespace {

// A long transfer must not keep one fi_cq_read, and with it the lock, for its whole length.
constexpr int kMaxRounds = 16;
constexpr int kMaxHeldRounds = 256;
constexpr int kQuietRounds = 4;
constexpr std::chrono::milliseconds kPause(20);

}  // namespace

Network::Network(fid_fabric& fabric, const fi_info& info, Nic& nic)
    : nic_(&nic), fabric_(&fabric), info_(tcp_under(info)), hidden_events_(fabric) {
  fid_domain* opened_domain = nullptr;
  check(fi_domain(&fabric, info_.get(), &opened_domain, nullptr));
  domain_.reset(opened_domain);

  fi_cq_attr attributes{};
  attributes.format = FI_CQ_FORMAT_MSG;
  attributes.wait_obj = FI_WAIT_FD;
  fid_cq* opened_queue = nullptr;
  check(fi_cq_open(opened_domain, &attributes, &opened_queue, nullptr));
  completions_.reset(opened_queue);
}

Info Network::info_for(const fi_info& info) const {
  Info tcp = copy_info(info_.get());
  if (info.src_addr != nullptr) {
    set_address(tcp->src_addr, tcp->src_addrlen, info.src_addr, info.src_addrlen);
  }
  return tcp;
}

std::uint64_t Network::add(Link& link) {
  last_tag_ += kTagsPerLink;
  links_[last_tag_] = &link;
  return last_tag_;
}

// A NIC would have applied a request on arrival, or never. So after a pause, everything that waits
// in the sockets is read first, which shows the requests whose endpoint has been closed meanwhile.
void Network::move_frames() {
  const auto now = std::chrono::steady_clock::now();
  const LinkState before = std::exchange(state_, nic_->state());
  holding_ = before == LinkState::silent || now - last_moved_ > kPause;
  // tcp reports nothing while it has only a part of a frame, although the rest may be on its way.
  int quiet_rounds = holding_ ? kQuietRounds : 1;
  for (int round = 0; round < (holding_ ? kMaxHeldRounds : kMaxRounds) && quiet_rounds > 0;
       ++round) {
    quiet_rounds -= read_completions() ? 0 : 1;
  }
  drained_ = quiet_rounds == 0;
  holding_ = false;
  last_moved_ = now;
  if (state_ == LinkState::failing && before != state_) {
    for (const auto& [tag, link] : links_) {
      link->on_link_failure();
    }
  }
  if (state_ != LinkState::silent) {
    resume_links();
  }
}

bool Network::read_completions() {
  std::array<fi_cq_msg_entry, 16> entries{};
  const ssize_t count = fi_cq_read(completions_.get(), entries.data(), entries.size());
  if (count > 0) {
    for (const auto& entry : std::span(entries).first(static_cast<std::size_t>(count))) {
      complete(entry.op_context, entry.len, false);
    }
    return true;
  }
  fi_cq_err_entry failed{};
  if (count != -FI_EAVAIL || fi_cq_readerr(completions_.get(), &failed, 0) <= 0) {
    return false;
  }
  complete(failed.op_context, 0, true);
  return true;
}

void Network::resume_links() {
  if (waiting_.empty()) {
    return;
  }
  drained_ = false;
  for (const std::uint64_t tag : std::exchange(waiting_, {})) {
    if (const auto found = links_.find(tag); found != links_.end()) {
      found->second->resume();
    }
  }
}

void Network::complete(void* context, std::size_t size, bool failed) {
  const std::uint64_t slot = number_of(context) % kTagsPerLink;
  if (const auto found = links_.find(number_of(context) - slot); found != links_.end()) {
    found->second->on_completion(slot, size, failed);
  }
}

void Network::watch_from(WaitObject& wait) const {
  wait.watch(completions());
  wait.watch(hidden_events_.queue());
}

bool Network::may_sleep() const {
  std::array queues{completions(), hidden_events_.queue()};
  const LinkState state = nic_->state();
  const bool is_due = state != state_ || (state != LinkState::silent && !waiting_.empty());
  return drained_ && !is_due && !hidden_events_.is_due() &&
         fi_trywait(fabric_, queues.data(), static_cast<int>(queues.size())) == 0;
}

}  // namespace strict
