#pragma once

#include <poll.h>

#include <memory>
#include <vector>

#include "base/mutex.hpp"
#include "fabric/providers.hpp"
#include "fabric/registrar.hpp"

namespace yonder::fabric {

struct RailState;

/// One provider's domain on one NIC, with the queues that its endpoints share. A host-only
/// provider's rail has a single endpoint, so that polling it involves no other peer.
class Rail {
 public:
  /// This can block. Rails with different numbers may be polled by different threads.
  Rail(const Provider& provider, unsigned number, base::PortRange data_ports = {});
  Rail(const Rail&) = delete;
  Rail& operator=(const Rail&) = delete;
  ~Rail();

  // Any thread may call these.

  [[nodiscard]] const Provider& provider() const;
  [[nodiscard]] unsigned number() const { return number_; }
  /// Returns null if the provider needs a registrar for each endpoint.
  [[nodiscard]] const std::shared_ptr<Registrar>& registrar() const;
  /// Returns whether there are file descriptors to sleep on until poll() has work. If not, peers
  /// must announce their operations with a doorbell message.
  [[nodiscard]] bool has_descriptors() const;
  /// Whether a write's completion proves that its bytes are in place. If not, a read must follow.
  [[nodiscard]] bool confirms_delivery() const;
  /// Prepares the rail for endpoints that peers will dial. It can block, and throws if the NIC
  /// cannot listen.
  void listen();

  // One thread at a time calls the rest, and uses the rail's endpoints. None of these blocks.

  /// Drives the provider's progress, which also serves peers' operations, and reports completions.
  /// Returns whether there were any completions.
  bool poll();
  /// Advances connections that are being made, and rejects requests that lack a known secret.
  void poll_connections();
  /// Appends the file descriptors to sleep on, or returns false if poll() has work now.
  bool prepare_to_sleep(std::vector<pollfd>& watched);
  /// Returns whether work is under way that those file descriptors will not signal.
  [[nodiscard]] bool needs_polling() const;

 private:
  friend class Endpoint;
  const unsigned number_;
  const std::unique_ptr<RailState> state_;
};

/// A context's rails. Thread-safe.
class Rails {
 public:
  explicit Rails(base::PortRange data_ports) : data_ports_(data_ports) {}

  /// Returns the provider's rail of that number, which is opened on first use. This can block.
  std::shared_ptr<Rail> get(const Provider& provider, unsigned number);
  /// Like get(), but a host-only provider gets a new rail, which lasts as long as the lane.
  std::shared_ptr<Rail> for_lane(const Provider& provider, unsigned number);
  /// Returns the registrars of the rails that carry first lanes, oldest first.
  [[nodiscard]] std::vector<std::shared_ptr<Registrar>> registrars() const;
  [[nodiscard]] std::vector<std::shared_ptr<Rail>> all() const;
  void clear();

 private:
  const base::PortRange data_ports_;
  base::Mutex opening_;
  mutable base::Mutex mutex_;
  std::vector<std::shared_ptr<Rail>> rails_ GUARDED_BY(mutex_);
};

}  // namespace yonder::fabric
