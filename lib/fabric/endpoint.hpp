#pragma once

#include <functional>
#include <memory>

#include "base/bytes.hpp"
#include "fabric/rail.hpp"
#include "fabric/registrar.hpp"
#include "fabric/rma_request.hpp"

namespace yonder::fabric {

/// The data connection to one peer, over either endpoint type. The thread that polls the rail makes
/// all calls, and none blocks.
///
/// Closing a libfabric endpoint is the only way to stop operations that were posted. With
/// FI_EP_RDM, a rail's connections can share one. Such a connection ends by leave() if both sides
/// have drained it, and otherwise by replace(), which ends the others too.
///
/// The acceptor calls invite() after Rail::listen(), and the dialer passes the invitation to
/// dial(). Then each side sends what on_endpoint_up() gives to the other's set_peer(). With
/// FI_EP_RDM, the acceptor is up only after its set_peer().
class Endpoint {
 public:
  /// The address of an FI_EP_RDM endpoint, and the key of the word that a peer reads to flush.
  struct Contact {
    base::Bytes address;
    RemoteKey key;
  };

  /// These are called from inside Rail and Endpoint, so they must not destroy the endpoint.
  class Observer {
   public:
    /// Runs `work` on a thread that may block, after earlier work of that strand. Then the
    /// polling thread runs `then`, with what the work threw.
    virtual void run_blocking(const void* strand, std::function<void()> work,
                              std::function<void(const Error*)> then) = 0;
    /// The invitation has the address to dial, and a secret that admits one connection.
    virtual void on_invitation(const base::Bytes& invitation) = 0;
    virtual void on_endpoint_up(const Contact& own) = 0;
    /// Requests may be posted from now on.
    virtual void on_endpoint_usable() = 0;
    virtual void on_endpoint_broken(const Error& error) = 0;
    /// Another connection needs the shared endpoint closed, so this one is to close soon.
    virtual void on_endpoint_replaced() = 0;

    virtual ~Observer() = default;
  };

  struct Options {
    bool may_share = false;
    /// With FI_EP_RDM, the acceptor too is usable only once a read of its own has succeeded.
    bool both_probe = false;
  };

  Endpoint(Rail& rail, Observer& observer, const Options& options);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  /// Destroy it only once is_closed().
  ~Endpoint();

  void invite();
  /// `host`, unless it is null, takes the place of the host in the invitation.
  void dial(base::ByteView invitation, const base::Address* host);
  /// This has no host unless the endpoint has dialed an IP address.
  [[nodiscard]] base::Address dialed_address() const;
  void set_peer(const Contact& peer);
  /// Begins to close. No request completes from now on, but the provider may use their memory until
  /// is_closed().
  void close();
  /// Returns, after close(), whether nothing that this side posted can touch the peer any more.
  bool drain();
  // After close(), a shared endpoint needs one of these two. Only the first call counts.
  void leave();
  void replace();
  /// Call this until it is true.
  bool is_closed();

  [[nodiscard]] bool is_shared() const;
  /// Whether on_endpoint_up() has been called.
  [[nodiscard]] bool is_up() const;
  [[nodiscard]] bool is_replaced() const;
  /// Whether it waits for a call into this side's own provider.
  [[nodiscard]] bool is_setting_up() const;

  /// Valid once the endpoint is up.
  [[nodiscard]] const std::shared_ptr<Registrar>& registrar() const;
  void post(RmaRequest& request);
  /// Whether requests are under way.
  [[nodiscard]] bool busy() const;
  /// Returns how many operations have completed.
  [[nodiscard]] std::uint64_t completions() const;

 private:
  friend struct EndpointGroup;
  struct State;
  const std::unique_ptr<State> state_;
};

}  // namespace yonder::fabric
