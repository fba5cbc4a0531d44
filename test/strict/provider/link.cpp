#include "link.hpp"

#include <cstring>

#include "causes.hpp"

namespace strict {

Link::Link(Network& network, fi_info& info)
    : network_(&network),
      frames_(std::make_unique_for_overwrite<std::array<Frame, Network::kTagsPerLink>>()) {
  for (std::size_t slot = kReceiveSlots; slot < frames_->size(); ++slot) {
    free_send_slots_.push_back(slot);
  }
  fid_ep* opened = nullptr;
  check(fi_endpoint(&network.domain(), &info, &opened, nullptr));
  endpoint_.reset(opened);
  first_tag_ = network.add(*this);
}

Link::~Link() {
  network_->remove(first_tag_);
  if (events_ != nullptr) {
    events_->unsubscribe(&endpoint_->fid);
  }
}

void Link::enable(TcpEvents& events, TcpEvents::Handler observer) {
  check(fi_ep_bind(tcp(), events.queue(), 0));
  check(fi_ep_bind(tcp(), network_->completions(), FI_TRANSMIT | FI_RECV));
  check(fi_enable(tcp()));
  events_ = &events;
  events.subscribe(&endpoint_->fid, network_->nic(),
                   [this, observe = std::move(observer)](TcpEvent& event) {
                     on_event(event);
                     if (observe) {
                       observe(event);
                     }
                   });
  for (std::size_t slot = 0; slot < kReceiveSlots; ++slot) {
    post_receive(slot);
  }
}

void Link::on_event(const TcpEvent& event) {
  if (event.error == 0 && event.type == FI_CONNECTED) {
    connected_ = true;
    flush();
    return;
  }
  // Replies that came before the peer left still count.
  peer_has_left_ = true;
  network_->move_frames();
  mark_broken(event.error != 0 ? event.error : FI_ECANCELED);
}

void Link::flush() {
  if (network_->holds_frames()) {
    network_->resume_later(first_tag_);
    return;
  }
  while (is_connected() && !free_send_slots_.empty()) {
    const std::size_t slot = free_send_slots_.back();
    Frame& frame = frames_->at(slot);
    frame.header = {};
    if (!fill(frame)) {
      return;
    }
    free_send_slots_.pop_back();
    const std::size_t size = sizeof frame.header + frame.header.payload_size;
    if (fi_send(tcp(), &frame, size, nullptr, FI_ADDR_UNSPEC, context_of(slot)) != 0) {
      shut_down();
    }
  }
}

void Link::shut_down(int error) {
  if (!broken_) {
    fi_shutdown(tcp(), 0);
    mark_broken(error);
  }
}

void Link::on_completion(std::size_t slot, std::size_t size, bool failed) {
  if (broken_) {
    return;
  }
  if (failed) {
    peer_has_left_ = true;
  } else if (slot >= kReceiveSlots) {
    free_send_slots_.push_back(slot);
  } else {
    // A frame can overtake the FI_CONNECTED event, which travels in another queue.
    connected_ = true;
    Frame& frame = frames_->at(slot);
    if (size < sizeof frame.header || frame.header.magic != kFrameMagic ||
        frame.header.payload_size != size - sizeof frame.header) {
      shut_down();
      return;
    }
    if (network_->holds_frames() || !held_.empty()) {
      std::memcpy(held_.emplace_back(std::make_unique_for_overwrite<Frame>()).get(), &frame, size);
      held_in_silence_ = held_in_silence_ || network_->nic().state() == LinkState::silent;
    } else {
      deliver(frame);
    }
    post_receive(slot);
  }
  if (network_->holds_frames() || !held_.empty()) {
    network_->resume_later(first_tag_);
  } else if (failed) {
    resume();
  } else {
    flush();
  }
}

void Link::deliver(Frame& frame) {
  const bool counts =
      !peer_has_left_ || (frame.header.kind == FrameKind::reply && !held_in_silence_);
  if (counts && !broken_ && !receive(frame)) {
    shut_down();
  }
}

void Link::resume() {
  for (; !held_.empty(); held_.pop_front()) {
    deliver(*held_.front());
  }
  held_in_silence_ = false;
  if (peer_has_left_) {
    mark_broken(connected_ ? FI_ECANCELED : FI_ECONNREFUSED);
  }
  flush();
}

// A link that only serves the peer stays, so that it can tell the peer the cause.
void Link::on_link_failure() {
  if (awaits_replies()) {
    shut_down(cause::kLinkDown);
  }
}

void Link::post_receive(std::size_t slot) {
  if (!broken_ && fi_recv(tcp(), &frames_->at(slot), sizeof(Frame), nullptr, FI_ADDR_UNSPEC,
                          context_of(slot)) != 0) {
    peer_has_left_ = true;
    network_->resume_later(first_tag_);
  }
}

void Link::mark_broken(int error) {
  if (!std::exchange(broken_, true)) {
    network_->note_break();
    on_broken(error);
  }
}

void* Link::context_of(std::size_t slot) const {
  // tcp only hands a context back, so it need not point anywhere.
  return reinterpret_cast<void*>(first_tag_ + slot);
}

}  // namespace strict
