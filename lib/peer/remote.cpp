#include "peer/remote.hpp"

#include "peer/link.hpp"
#include "peer/session.hpp"

namespace yonder::peer {

Remote::Remote(std::shared_ptr<Session> session, Descriptor wanted)
    : handle(session->next_number()), descriptor(std::move(wanted)), session_(std::move(session)) {}

Remote::~Remote() {
  mapping_.reset();
  for (unsigned lane = 0; lane < limit::lanes; ++lane) {
    if ((attached_lanes >> lane & 1U) != 0) {
      session_->post_to_link(lane, [key = handle](Link& link) { link.directory().detach(key); });
    }
  }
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
  const Neighbour& owner = *session_->neighbour();
  const bool on_host = descriptor.memory.kind == Memory::Kind::host;
  base::Reason obstacle = share_obstacle;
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
      obstacle = base::reason(failure.what());
    }
  }
  if (!source_.mapped) {
    source_.obstacle = on_host    ? owner.read_obstacle()
                       : obstacle ? obstacle
                                  : base::reason("the owner did not share its GPU memory");
  }
  has_source_ = true;
}

}  // namespace yonder::peer
