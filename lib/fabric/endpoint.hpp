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
class Request {
 public:
  bool write = false;
  std::byte* local = nullptr;
  void* local_descriptor = nullptr;
  std::uint64_t remote_address = 0;
  std::uint64_t remote_key = 0;
  std::uint64_t size = 0;

  /// The bytes are in place, at the target too. Called from Domain::poll.
  virtual void on_complete() = 0;

  virtual ~Request() = default;

 private:
  friend struct EndpointState;
  std::uint64_t posted_ = 0;
  unsigned outstanding_ = 0;
  bool fencing_ = false;
  Request* next_ = nullptr;
};

/// The data connection to one peer, over either endpoint type. Each peer has its own, because
/// closing an endpoint is the only way to stop operations that were posted: once this is destroyed,
/// its requests are dropped without completing.
///
/// The acceptor gives its invitation() to the dialer, which dial()s it. Then each side, once
/// is_up(), gives its introduction() to the other to meet(). An acceptor without connections
/// (FI_EP_RDM) is up only after it has met the dialer.
class Endpoint {
 public:
  /// Called from Domain's and Endpoint's functions, so they must not destroy the endpoint.
  class Listener {
   public:
    virtual void on_endpoint_up() = 0;
    /// Requests may be posted from now on.
    virtual void on_endpoint_usable() = 0;
    virtual void on_endpoint_broken(const Error& error) = 0;

    virtual ~Listener() = default;
  };

  Endpoint(Domain& domain, Listener& listener);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  /// Holds the address to dial and a secret that admits one connection.
  base::Bytes invitation();
  void dial(base::ByteView invitation);
  [[nodiscard]] bool is_up() const;
  base::Bytes introduction();
  void meet(base::ByteView introduction);

  /// Set once is_up().
  [[nodiscard]] const std::shared_ptr<Registrar>& registrar() const;
  void post(Request& request);
  /// Whether requests are under way.
  [[nodiscard]] bool busy() const;

 private:
  std::unique_ptr<EndpointState> state_;
};

void put_key(base::Writer& out, const RemoteKey& key);
RemoteKey get_key(base::Reader& in);

}  // namespace yonder::fabric
