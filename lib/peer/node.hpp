#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/process.hpp"
#include "base/random.hpp"
#include "base/socket.hpp"
#include "fabric/providers.hpp"
#include "peer/catalog.hpp"
#include "peer/settings.hpp"
#include "peer/traffic.hpp"
#include "peer/worker.hpp"

namespace yonder::peer {

/// A context's part in the network: its regions, its peers and the workers that serve them.
/// Thread-safe. Handles keep the object alive after shut_down().
class Node : public std::enable_shared_from_this<Node> {
 public:
  Node(Settings settings, const std::string& provider_filter,
       std::shared_ptr<TrafficFactory> traffic);

  void listen(std::string_view address);
  std::shared_ptr<Session> connect(std::string_view address, Duration timeout);
  std::shared_ptr<Session> accept(Duration timeout);
  void shut_down() noexcept;

  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] std::uint64_t identity() const { return identity_; }
  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] Catalog& catalog() { return catalog_; }
  [[nodiscard]] fabric::Providers& providers() { return providers_; }
  [[nodiscard]] TrafficFactory& traffic() const { return *traffic_; }
  [[nodiscard]] bool wants_local() const { return wants_local_; }
  [[nodiscard]] bool closing() const { return closing_; }
  [[nodiscard]] bool inherited() const { return fork_detector_.inherited(); }
  void require_own_process() const;
  template <typename... Parts>
  void log(LogLevel level, const Parts&... parts) const {
    settings_.log(level, parts...);
  }

  /// Returns the lane's worker, which is started on first use.
  Worker& worker(unsigned lane) {
    Worker* started = started_[lane].load(std::memory_order_acquire);
    return started != nullptr ? *started : start_worker(lane);
  }
  /// Returns the providers, best first, for a lane whose control connection uses `interface`.
  std::vector<fabric::Provider> candidates(const base::Address& interface, unsigned lane);
  /// Returns the registrars of the first lane's open domains, with the listening domain's first.
  std::vector<std::shared_ptr<fabric::Registrar>> registrars();

  std::shared_ptr<Session> add_session(const base::Address& peer, bool dialer);
  /// Returns the accepted session that has this secret, or null.
  std::shared_ptr<Session> find_session(const base::Secret& secret);
  /// Queues the session for accept().
  void announce(std::shared_ptr<Session> session);
  void forget(const Session& session) noexcept;

 private:
  Worker& start_worker(unsigned lane);
  void require_open() const;

  const Settings settings_;
  const std::uint64_t identity_ = base::random_id();
  const base::ForkDetector fork_detector_;
  fabric::Providers providers_;
  const bool wants_local_;
  const std::shared_ptr<TrafficFactory> traffic_;
  std::string address_;
  /// This is opened early so that a Region's descriptor has a key before any peer has connected.
  std::shared_ptr<fabric::Domain> listening_domain_;
  Catalog catalog_;

  std::mutex mutex_;
  std::atomic<bool> closing_ = false;
  std::array<std::unique_ptr<Worker>, limit::lanes> workers_;
  std::array<std::atomic<Worker*>, limit::lanes> started_{};
  std::map<const Session*, std::shared_ptr<Session>> sessions_;
  std::map<base::Secret, std::shared_ptr<Session>> joinable_;
  std::deque<std::shared_ptr<Session>> arrivals_;
  std::condition_variable arrived_;
};

}  // namespace yonder::peer
