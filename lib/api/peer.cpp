#include "yonder/peer.hpp"

#include "api/internal.hpp"
#include "engine/requests.hpp"
#include "engine/start.hpp"

namespace yonder {
namespace {

using engine::Dispatcher;
using Remotes = engine::OpenCall::Remotes;

Dispatcher& session_of(const Peer& peer) { return Internal::get<Dispatcher>(peer); }

/// Waits for the handshake if need be, and throws if that failed.
const control::Terms& terms_of(const Peer& peer) {
  Dispatcher& session = session_of(peer);
  if (!session.ready()) {
    session.node().require_own_process();
    session.await_settled();
  }
  if (!session.ready()) {
    throw Error(session.error());
  }
  return session.terms();
}

Descriptor wanted_by(std::string_view name) {
  control::require_short_name(name);
  return {.name = std::string(name)};
}

Descriptor wanted_by(const Descriptor& descriptor) {
  if (descriptor.id == 0) {
    base::fail(ErrorCode::invalid_argument,
               "the descriptor is blank; get one from Region::descriptor or Peer::list");
  }
  control::require_short_name(descriptor.name);
  return descriptor;
}

/// Starts to open the regions, given by names or by descriptors. `result` turns them into a Value.
template <typename Value, typename Wanted, typename Result>
Future<Value> start_open(const Peer& peer, std::span<const Wanted> wanted, Result result) {
  const auto session = Internal::share<Dispatcher>(peer);
  session->node().require_own_process();
  Remotes remotes;
  remotes.reserve(wanted.size());
  std::optional<Error> refusal;
  for (const Wanted& region : wanted) {
    Descriptor descriptor;
    try {
      descriptor = wanted_by(region);
    } catch (const Error& failure) {
      refusal = refusal.value_or(failure);
    }
    remotes.push_back(std::make_shared<control::Remote>(session, std::move(descriptor)));
  }
  const auto call =
      std::make_shared<engine::OpenCall>(session->as_origin(), session->calls(), remotes);
  refusal ? call->abort(*refusal) : session->submit(call);
  return Internal::make_future<Value>(
      call, [remotes = std::move(remotes), result] { return result(remotes); });
}

RemoteRegion only_region(const Remotes& remotes) {
  return Internal::make<RemoteRegion>(remotes.front());
}

std::vector<RemoteRegion> all_regions(const Remotes& remotes) {
  std::vector<RemoteRegion> regions;
  regions.reserve(remotes.size());
  for (const auto& remote : remotes) {
    regions.push_back(Internal::make<RemoteRegion>(remote));
  }
  return regions;
}

/// A peer's text must be valid UTF-8, and must not be able to drive a terminal.
std::string printable_lines(std::string_view text) {
  std::string lines;
  for (const std::string& line : base::split(text, '\n')) {
    lines += base::printable(line) + "\n";
  }
  return lines;
}

Transfer start_batch(const Peer& peer, Access access, const Batch& batch,
                     const TransferOptions& options) {
  auto state = Internal::peek<engine::BatchState>(batch) != nullptr
                   ? Internal::share<engine::BatchState>(batch)
                   : nullptr;
  return transfer_of(
      engine::start(Internal::share<Dispatcher>(peer), access, std::move(state), options));
}

}  // namespace

Future<RemoteRegion> Peer::open_async(std::string_view name) const {
  return start_open<RemoteRegion, std::string_view>(*this, {&name, 1}, only_region);
}

Future<RemoteRegion> Peer::open_async(const Descriptor& descriptor) const {
  return start_open<RemoteRegion, Descriptor>(*this, {&descriptor, 1}, only_region);
}

Future<std::vector<RemoteRegion>> Peer::open_all_async(std::span<const std::string> names) const {
  return start_open<std::vector<RemoteRegion>>(*this, names, all_regions);
}

Future<std::vector<RemoteRegion>> Peer::open_all_async(
    std::span<const Descriptor> descriptors) const {
  return start_open<std::vector<RemoteRegion>>(*this, descriptors, all_regions);
}

Future<std::vector<Descriptor>> Peer::list_async() const {
  const auto session = Internal::share<Dispatcher>(*this);
  const auto call =
      std::make_shared<engine::ListCall>(session->as_origin(), session->calls(), session);
  session->submit(call);
  return Internal::make_future<std::vector<Descriptor>>(call, [call] { return call->regions(); });
}

RemoteRegion Peer::open(std::string_view name) const { return open_async(name).get(); }

RemoteRegion Peer::open(const Descriptor& descriptor) const { return open_async(descriptor).get(); }

std::vector<RemoteRegion> Peer::open_all(std::span<const std::string> names) const {
  return open_all_async(names).get();
}

std::vector<RemoteRegion> Peer::open_all(std::span<const Descriptor> descriptors) const {
  return open_all_async(descriptors).get();
}

std::vector<Descriptor> Peer::list() const { return list_async().get(); }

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

const std::string& Peer::provider() const { return terms_of(*this).provider; }

std::uint64_t Peer::identity() const { return terms_of(*this).peer_identity; }

bool Peer::connected() const { return session_of(*this).ready() && !session_of(*this).closed(); }

Counters Peer::counters() const { return session_of(*this).counters(); }

Future<std::string> Peer::metrics_async() const {
  const auto session = Internal::share<Dispatcher>(*this);
  const auto call =
      std::make_shared<engine::MetricsCall>(session->as_origin(), session->calls(), session);
  session->submit(call);
  return Internal::make_future<std::string>(call, [call] { return printable_lines(call->text()); });
}

std::string Peer::metrics() const { return metrics_async().get(); }

bool Peer::wait_for_disconnect(Duration patience) const {
  return session_of(*this).wait_until_closed(base::after(patience));
}

void Peer::disconnect() const {
  control::Session& session = session_of(*this);
  session.node().require_own_process();
  session.close(Error(ErrorCode::disconnected, "the application closed the connection"));
}

}  // namespace yonder
