#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <set>

#include "base/mutex.hpp"
#include "control/imports.hpp"
#include "engine/operation.hpp"

namespace yonder::engine {

class Calls;

/// An operation that moves no payload: a connect, an open, a list, an atomic or the like.
class Call : public Operation {
 public:
  Call(std::shared_ptr<Origin> own_origin, Calls& calls);

  [[nodiscard]] Error timeout_error(Duration allowed) const override;

 protected:
  friend class Calls;

  /// Sends the request on the first lane, or returns false if it has to wait.
  virtual bool send(control::Imports& imports) = 0;
  /// Runs once, just before the end. It drops what keeps the connection open.
  virtual void on_ending() noexcept = 0;

  /// Returns whether the call is still running. If it is, it stays so while `use` runs.
  template <typename Use>
  bool while_running(Use use);
  void finish(const Error* failure);

 private:
  Calls& calls_;
  base::Mutex mutex_;
  bool ending_ GUARDED_BY(mutex_) = false;
};

/// Queues one connection's calls, and ends each once. Thread-safe.
class Calls final : public Operation::Runner {
 public:
  /// The caller then makes the first lane advance, and has the deadline checked.
  void submit(const std::shared_ptr<Call>& call) EXCLUDES(mutex_);
  void abort(Operation& operation, const Error& why) override;
  /// Fails all calls, and all later ones.
  void stop(const Error& why) noexcept EXCLUDES(mutex_);
  /// Fails the calls that are overdue, and returns the time of the next deadline.
  base::Time enforce_deadlines(base::Time now) EXCLUDES(mutex_);

  /// Sends the calls in the order of their start, up to the first that has to wait.
  void send(control::Imports& imports) EXCLUDES(mutex_);

 private:
  friend class Call;

  base::Mutex mutex_;
  std::set<std::pair<base::Time, std::shared_ptr<Call>>> running_ GUARDED_BY(mutex_);
  std::deque<std::shared_ptr<Call>> unsent_ GUARDED_BY(mutex_);
  std::optional<Error> stopped_ GUARDED_BY(mutex_);
  std::atomic<bool> has_unsent_ = false;
};

template <typename Use>
bool Call::while_running(Use use) {
  const base::Lock lock(mutex_);
  if (!ending_) {
    use();
  }
  return !ending_;
}

}  // namespace yonder::engine
