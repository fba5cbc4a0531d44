#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/bytes.hpp"
#include "base/random.hpp"
#include "fabric/domain.hpp"
#include "fabric/registrar.hpp"

namespace yonder::fabric {

struct EndpointState;

/// One read or write of any size. The caller keeps it in place until it completes.
class RmaRequest {
 public:
  bool write = false;
  std::byte* local = nullptr;
  void* local_descriptor = nullptr;
  std::uint64_t remote_address = 0;
  std::uint64_t remote_key = 0;
  std::uint64_t size = 0;

  /// Domain::poll calls this once the bytes are in place, which for a write means at the target.
  virtual void on_complete() = 0;

  virtual ~RmaRequest() = default;

 private:
  friend struct EndpointState;
  std::uint64_t posted_ = 0;
  unsigned outstanding_ = 0;
  bool fencing_ = false;
  RmaRequest* next_ = nullptr;
};

/// The data connection to one peer, over either endpoint type. Each peer has its own, because
/// closing an endpoint is the only way to stop operations that were posted: once this is destroyed,
/// its requests are dropped without completing.
///
/// The acceptor sends its connect_info() to the dialer, which passes it to dial(). Then each side,
/// once is_up(), sends its endpoint_info() to the other's set_peer_info(). With FI_EP_RDM, the
/// acceptor is up only after its set_peer_info().
class Endpoint {
 public:
  /// These are called from inside Domain and Endpoint, so they must not destroy the endpoint.
  class Observer {
   public:
    virtual void on_endpoint_up() = 0;
    /// Requests may be posted from now on.
    virtual void on_endpoint_usable() = 0;
    virtual void on_endpoint_broken(const Error& error) = 0;

    virtual ~Observer() = default;
  };

  Endpoint(Domain& domain, Observer& observer);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  /// Returns the address to dial, with a secret that admits one connection.
  base::Bytes connect_info();
  void dial(base::ByteView connect_info);
  [[nodiscard]] bool is_up() const;
  base::Bytes endpoint_info();
  void set_peer_info(base::ByteView endpoint_info);

  /// Returns null until is_up().
  [[nodiscard]] const std::shared_ptr<Registrar>& registrar() const;
  void post(RmaRequest& request);
  /// Whether requests are under way.
  [[nodiscard]] bool busy() const;

 private:
  std::unique_ptr<EndpointState> state_;
};

void put_key(base::Writer& out, const RemoteKey& key);
RemoteKey get_key(base::Reader& in);

}  // namespace yonder::fabric
