#pragma once

#include <poll.h>

#include <memory>
#include <vector>

#include "fabric/providers.hpp"
#include "fabric/registrar.hpp"

namespace yonder::fabric {

struct DomainState;

/// One provider opened on one NIC, with the queues that its endpoints share. It must outlive the
/// endpoints, and one thread at a time uses it and them. A host-only provider's domain has a single
/// endpoint, so that polling it involves no other peer.
class Domain {
 public:
  explicit Domain(const Provider& provider);
  Domain(const Domain&) = delete;
  Domain& operator=(const Domain&) = delete;
  ~Domain();

  [[nodiscard]] const Provider& provider() const;
  /// Returns null if the provider needs a registrar for each endpoint.
  [[nodiscard]] const std::shared_ptr<Registrar>& registrar() const;

  /// Prepares the domain for endpoints that peers will dial. Throws if the NIC cannot listen.
  void listen();

  /// Drives the provider's progress, which also serves peers' operations, and reports completions.
  /// Returns whether there were any completions.
  bool poll();
  /// Advances connections that are being made, and rejects requests that lack a known secret.
  void poll_connections();

  /// Returns whether there are file descriptors to sleep on until poll() has work. If not, peers
  /// must announce their operations with a doorbell message.
  [[nodiscard]] bool has_descriptors() const;
  bool may_sleep();
  /// Appends the file descriptors to sleep on. Call it after may_sleep() has returned true.
  void add_descriptors(std::vector<pollfd>& watched) const;
  /// Returns whether work is under way that those file descriptors will not signal.
  [[nodiscard]] bool needs_polling() const;

 private:
  friend class Endpoint;
  std::unique_ptr<DomainState> state_;
};

}  // namespace yonder::fabric
