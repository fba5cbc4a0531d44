#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/mutex.hpp"
#include "base/process.hpp"
#include "base/random.hpp"
#include "base/reactor.hpp"
#include "base/socket.hpp"
#include "control/catalog.hpp"
#include "control/settings.hpp"
#include "control/statistics.hpp"
#include "fabric/rail.hpp"

namespace yonder::control {

/// What all of a context's connections share. Thread-safe. Handles keep it after the context has
/// been destroyed.
class Node {
 public:
  Node(Settings settings, const std::string& provider_filter);

  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] std::uint64_t identity() const { return identity_; }
  [[nodiscard]] Catalog& catalog() { return catalog_; }
  [[nodiscard]] Statistics& statistics() { return statistics_; }
  [[nodiscard]] fabric::Providers& providers() { return providers_; }
  [[nodiscard]] fabric::Rails& rails() { return rails_; }
  /// The control thread runs this loop.
  [[nodiscard]] base::Reactor& reactor() { return reactor_; }
  [[nodiscard]] bool wants_local() const { return wants_local_; }

  /// Whether a peer on the local path has ever opened a region.
  [[nodiscard]] bool serves_local_peers() const { return serves_local_peers_; }
  void begin_serving_local_peers() { serves_local_peers_ = true; }

  [[nodiscard]] bool closing() const { return closing_; }
  void begin_closing() { closing_ = true; }
  [[nodiscard]] bool inherited() const { return fork_detector_.inherited(); }
  void require_own_process() const;

  template <typename... Parts>
  void log(LogLevel level, const Parts&... parts) const {
    settings_.log(level, parts...);
  }

  /// Returns the providers, best first, for a control connection that uses `interface`. This can
  /// block.
  std::vector<fabric::NicGroup> providers_for(const base::Address& interface) {
    return providers_.find({interface, settings_.nics});
  }
  /// Logs, once for each provider, which libfabric it is from and what it cannot promise here.
  void log_first_use(const std::string& provider) EXCLUDES(mutex_);
  /// Logs the line, unless this has been called before.
  void log_unused_rdma(const std::string& line) {
    if (!has_logged_unused_rdma_.exchange(true)) {
      log(LogLevel::warn, line);
    }
  }

  /// Returns a byte on that GPU which peers may read, or null unless it has been allocated.
  [[nodiscard]] fabric::MrCache* find_flush_byte(const memory::Device* device) const
      EXCLUDES(mutex_);
  /// Allocates it if need be, which can block.
  fabric::MrCache& flush_byte(memory::Device& device) EXCLUDES(mutex_);

  /// These keep the secrets of sessions that closed while writes to `owner` were under way, until
  /// that owner has confirmed their end.
  void remember_given_up(std::uint64_t owner, const base::Secret& session) EXCLUDES(mutex_);
  [[nodiscard]] std::vector<base::Secret> given_up(std::uint64_t owner) const EXCLUDES(mutex_);
  void forget_given_up(const std::vector<base::Secret>& sessions) EXCLUDES(mutex_);

 private:
  struct FlushByte {
    explicit FlushByte(memory::Device& device)
        : memory(device.allocate(1)), mr_cache({memory.get(), 1, &device}, {.remote_read = true}) {}

    std::shared_ptr<std::byte> memory;
    fabric::MrCache mr_cache;
  };

  const Settings settings_;
  const std::uint64_t identity_ = base::random_id();
  const base::ForkDetector fork_detector_;
  fabric::Providers providers_;
  const bool wants_local_;
  fabric::Rails rails_;
  Catalog catalog_;
  Statistics statistics_;
  base::Reactor reactor_;
  std::atomic<bool> serves_local_peers_ = false;
  std::atomic<bool> closing_ = false;
  std::atomic<bool> has_logged_unused_rdma_ = false;

  mutable base::Mutex mutex_;
  std::deque<std::pair<std::uint64_t, base::Secret>> given_up_ GUARDED_BY(mutex_);
  std::set<std::string> used_providers_ GUARDED_BY(mutex_);
  std::map<const memory::Device*, std::shared_ptr<FlushByte>> flush_bytes_ GUARDED_BY(mutex_);
};

}  // namespace yonder::control
