#pragma once

#include <functional>
#include <memory>

#include "base/bytes.hpp"
#include "fabric/rail.hpp"
#include "fabric/registrar.hpp"
#include "fabric/rma_request.hpp"

namespace yonder::fabric {

/// The data connection to one peer, over either endpoint type. Closing it is the only way to stop
/// operations that were posted. The thread that polls the rail makes all calls, and none blocks.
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
    /// Runs `work` on a thread that may block, after earlier work of this endpoint. Then the
    /// polling thread runs `then`, with what the work threw.
    virtual void run_blocking(std::function<void()> work,
                              std::function<void(const Error*)> then) = 0;
    /// The invitation has the address to dial, and a secret that admits one connection.
    virtual void on_invitation(const base::Bytes& invitation) = 0;
    virtual void on_endpoint_up(const Contact& own) = 0;
    /// Requests may be posted from now on.
    virtual void on_endpoint_usable() = 0;
    virtual void on_endpoint_broken(const Error& error) = 0;

    virtual ~Observer() = default;
  };

  Endpoint(Rail& rail, Observer& observer);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  /// Destroy it only once is_closed().
  ~Endpoint();

  void invite();
  void dial(base::ByteView invitation);
  void set_peer(const Contact& peer);
  /// Begins to close. No request completes from now on, but the provider may use their memory until
  /// is_closed().
  void close();
  [[nodiscard]] bool is_closed() const;

  /// Valid once the endpoint is usable.
  [[nodiscard]] const std::shared_ptr<Registrar>& registrar() const;
  void post(RmaRequest& request);
  /// Whether requests are under way.
  [[nodiscard]] bool busy() const;

 private:
  struct State;
  const std::unique_ptr<State> state_;
};

}  // namespace yonder::fabric
