#pragma once

#include <array>
#include <deque>
#include <memory>

#include "control/controller.hpp"
#include "engine/callbacks.hpp"
#include "engine/inbox.hpp"
#include "engine/ledger.hpp"
#include "engine/worker.hpp"
#include "path/staging_pool.hpp"

namespace yonder::engine {

/// The threads, memory and queues that all of a context's connections share. Thread-safe. Handles
/// keep the object after shut_down().
class Resources {
 public:
  explicit Resources(const ContextOptions& options);

  /// Returns the worker that polls the rail, which is started on first use.
  Worker& worker_for(const fabric::Rail& rail) EXCLUDES(mutex_);

  /// Queues a session that a peer has dialed.
  void announce(std::shared_ptr<control::Session> session) EXCLUDES(mutex_);
  /// Returns the oldest such session, or null at the deadline.
  std::shared_ptr<control::Session> accept(base::Time deadline) EXCLUDES(mutex_);

  /// Closes all sessions, ends the threads and frees the staging memory.
  void shut_down() noexcept EXCLUDES(mutex_);

  const std::shared_ptr<control::Node> node;
  const std::shared_ptr<Inbox> inbox;
  Callbacks callbacks;
  Ledger ledger;
  path::StagingPool staging;
  control::Controller controller;

 private:
  [[nodiscard]] std::vector<Worker*> workers() EXCLUDES(mutex_);
  /// Calls `done` once every worker has handled what its sockets have received.
  void catch_up(std::function<void()> done);

  base::Mutex mutex_;
  std::array<std::unique_ptr<Worker>, wire::limit::lanes> workers_ GUARDED_BY(mutex_);
  std::deque<std::shared_ptr<control::Session>> arrivals_ GUARDED_BY(mutex_);
  base::CondVar arrived_;
};

}  // namespace yonder::engine
