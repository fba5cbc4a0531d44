#pragma once

#include <poll.h>

#include <memory>
#include <vector>

#include "fabric/providers.hpp"
#include "fabric/registrar.hpp"

namespace yonder::fabric {

struct DomainState;

/// One provider opened on one NIC, with the queues that its endpoints share. It must outlive them.
/// One thread at a time uses it and its endpoints. A host-only provider's has a single endpoint, so
/// that polling it involves no other peer.
class Domain {
 public:
  explicit Domain(const Provider& provider);
  Domain(const Domain&) = delete;
  Domain& operator=(const Domain&) = delete;
  ~Domain();

  [[nodiscard]] const Provider& provider() const;
  /// Null where each endpoint has its own.
  [[nodiscard]] const std::shared_ptr<Registrar>& registrar() const;

  /// Readies it for endpoints that peers will dial. Throws if the NIC cannot listen.
  void listen();

  /// Moves bytes, for peers' operations too, and reports completions. Returns whether there were
  /// any.
  bool poll();
  /// Advances connections that are being made, and turns strangers away.
  void poll_connections();

  /// Whether a thread can sleep until poll() has work. If not, peers must announce their
  /// operations.
  [[nodiscard]] bool has_descriptors() const;
  bool may_sleep();
  /// Appends those to sleep on, once may_sleep() has agreed.
  void add_descriptors(std::vector<pollfd>& watched) const;
  /// Whether something is under way that they will not announce.
  [[nodiscard]] bool needs_polling() const;

 private:
  friend class Endpoint;
  std::unique_ptr<DomainState> state_;
};

}  // namespace yonder::fabric
