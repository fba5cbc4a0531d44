#include "peer/remote.hpp"

#include "peer/checks.hpp"
#include "peer/link.hpp"
#include "peer/session.hpp"

namespace yonder::peer {

Remote::Remote(std::shared_ptr<Session> session, Descriptor wanted)
    : handle(session->next_number()), descriptor(std::move(wanted)), session_(std::move(session)) {}

Remote::~Remote() {
  mapping_.reset();
  for (unsigned lane = 0; lane < limit::lanes; ++lane) {
    if ((attached_lanes >> lane & 1U) != 0) {
      session_->post_to_link(lane, [key = handle](Link& link) { link.imports().detach(key); });
    }
  }
}

std::string Remote::no_view_reason() const {
  if (session_->local_peer() == nullptr) {
    const base::Reason& fallback_reason = session_->parameters.no_local_reason;
    return fallback_reason
               ? *fallback_reason
               : "the owner is on another host, or the local path is off (naming a provider "
                 "turns it off, and YONDER_LOCAL=on keeps it on)";
  }
  if (descriptor.size == 0 || !allows(descriptor.access, Access::read)) {
    return descriptor.size == 0 ? "the region is empty"
                                : "the region is write-only, and a mapping would let it be read";
  }
  if (share.handle.empty()) {
    return no_share_reason ? *no_share_reason
                           : "only host memory from Context::allocate can be mapped by a peer";
  }
  return "";
}

std::shared_ptr<memory::View> Remote::view(Memory memory) {
  if (memory.kind != descriptor.memory.kind) {
    base::fail(ErrorCode::invalid_argument, "a region in ", to_string(descriptor.memory),
               " memory cannot be mapped for ", to_string(memory));
  }
  const auto require_live = [&] {
    if (session_->closed()) {
      throw Error(session_->error());
    }
    if (revoked) {
      refuse_closed(descriptor);
    }
  };
  require_live();
  std::shared_ptr<memory::View> view;
  std::string fallback_reason = no_view_reason();
  if (fallback_reason.empty()) {
    try {
      view = memory::allocator(memory).view(share, descriptor.size,
                                            allows(descriptor.access, Access::write));
    } catch (const Error& failure) {
      fallback_reason = failure.what();
    }
  }
  // The check is repeated under the lock: either sever_views() will find the new view, or this sees
  // that the region has closed.
  const std::lock_guard lock(source_mutex_);
  require_live();
  if (!view) {
    throw Error(ErrorCode::unsupported, fallback_reason);
  }
  std::erase_if(views_, [](const auto& old) { return old.expired(); });
  views_.push_back(view);
  return view;
}

void Remote::sever_views() noexcept {
  const std::lock_guard lock(source_mutex_);
  for (const auto& entry : views_) {
    if (const std::shared_ptr<memory::View> view = entry.lock()) {
      view->sever();
    }
  }
  views_.clear();
}

void Remote::unmap_device_memory() {
  const std::lock_guard lock(source_mutex_);
  if (descriptor.memory.kind != Memory::Kind::host) {
    mapping_.reset();
  }
}

void Remote::find_source(memory::Device* reader) {
  const std::lock_guard lock(source_mutex_);
  if (has_source_) {
    return;
  }
  const LocalPeer& owner = *session_->local_peer();
  const bool on_host = descriptor.memory.kind == Memory::Kind::host;
  base::Reason fallback_reason = no_share_reason;
  source_.origin = reinterpret_cast<const std::byte*>(address);  // NOLINT(*-int-to-ptr)
  source_.reader = reader;
  if (!on_host && owner.is_this_process()) {
    source_.mapped = true;
    source_.reader = &memory::device(descriptor.memory);
  } else if (!share.handle.empty() && !revoked) {
    try {
      mapping_ = (on_host ? memory::host() : *reader).map(share, descriptor.size);
      source_.origin = mapping_.get();
      source_.mapped = true;
    } catch (const Error& failure) {
      fallback_reason = base::reason(failure.what());
    }
  }
  if (!source_.mapped) {
    source_.fallback_reason = on_host ? owner.no_read_reason()
                              : fallback_reason
                                  ? fallback_reason
                                  : base::reason("the owner did not share its GPU memory");
  }
  has_source_ = true;
}

}  // namespace yonder::peer
