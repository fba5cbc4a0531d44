#include "yonder/peer.hpp"

#include "api/internal.hpp"
#include "peer/link.hpp"
#include "peer/node.hpp"
#include "peer/session.hpp"
#include "transfer/scheduler.hpp"
#include "transfer/start.hpp"

namespace yonder {
namespace {

peer::Session& session_of(const Peer& peer) { return Internal::get<peer::Session>(peer); }

std::vector<RemoteRegion> open_wanted(const Peer& peer, std::vector<Descriptor> wanted) {
  for (const Descriptor& descriptor : wanted) {
    peer::require_short_name(descriptor.name);
  }
  std::vector<RemoteRegion> regions;
  regions.reserve(wanted.size());
  for (auto& remote :
       peer::Session::open(Internal::share<peer::Session>(peer), std::move(wanted))) {
    regions.push_back(Internal::make<RemoteRegion>(std::move(remote)));
  }
  return regions;
}

Transfer start_batch(const Peer& peer, Access access, const Batch& batch,
                     const TransferOptions& options) {
  auto plan = Internal::peek<transfer::Plan>(batch) != nullptr
                  ? Internal::share<transfer::Plan>(batch)
                  : nullptr;
  return Internal::make<Transfer>(
      transfer::start(session_of(peer), access, std::move(plan), options));
}

}  // namespace

RemoteRegion Peer::open(std::string_view name) const {
  return std::move(open_wanted(*this, {Descriptor{.name = std::string(name)}}).front());
}

RemoteRegion Peer::open(const Descriptor& descriptor) const {
  return std::move(open_all(std::span(&descriptor, 1)).front());
}

std::vector<RemoteRegion> Peer::open_all(std::span<const std::string> names) const {
  std::vector<Descriptor> wanted(names.size());
  for (std::size_t i = 0; i < names.size(); ++i) {
    wanted[i].name = names[i];
  }
  return open_wanted(*this, std::move(wanted));
}

std::vector<RemoteRegion> Peer::open_all(std::span<const Descriptor> descriptors) const {
  for (const Descriptor& descriptor : descriptors) {
    if (descriptor.id == 0) {
      base::fail(ErrorCode::invalid_argument,
                 "the descriptor is blank; get one from Region::descriptor or Peer::list");
    }
  }
  return open_wanted(*this, {descriptors.begin(), descriptors.end()});
}

std::vector<Descriptor> Peer::list() const { return session_of(*this).list(); }

Transfer Peer::read(const Batch& batch, const TransferOptions& options) const {
  return start_batch(*this, Access::read, batch, options);
}

Transfer Peer::write(const Batch& batch, const TransferOptions& options) const {
  return start_batch(*this, Access::write, batch, options);
}

Transfer Peer::notify(std::string_view message, const TransferOptions& options) const {
  TransferOptions with_message = options;
  with_message.notify = message;
  return start_batch(*this, Access::write, {}, with_message);
}

const std::string& Peer::address() const { return session_of(*this).address(); }

const std::string& Peer::provider() const { return session_of(*this).parameters.provider; }

bool Peer::connected() const { return !session_of(*this).closed(); }

Counters Peer::counters() const { return transfer::Scheduler::of(session_of(*this)).counters(); }

bool Peer::wait_for_disconnect(Duration patience) const {
  return session_of(*this).wait_until_closed(base::after(patience));
}

void Peer::disconnect() const {
  peer::Session& session = session_of(*this);
  session.node().require_own_process();
  session.close(Error(ErrorCode::disconnected, "the application closed the connection"));
}

}  // namespace yonder
