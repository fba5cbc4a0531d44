#pragma once

#include <memory>
#include <string>
#include <thread>

#include "control/acceptor.hpp"
#include "control/fence.hpp"
#include "control/roster.hpp"

namespace yonder::control {

/// A context's control thread. It runs handshakes, heartbeats, deadlines and the fence, and calls
/// neither a provider nor a GPU driver. Thread-safe.
class Controller {
 public:
  Controller(std::shared_ptr<Node> node, Fence::CatchUp catch_up);
  Controller(const Controller&) = delete;
  Controller& operator=(const Controller&) = delete;
  ~Controller() { stop(); }

  /// Returns the address, with the port that was picked. This can block.
  std::string listen(std::string_view address, SessionFactory make_session);
  /// Starts to connect a new session.
  void connect(const std::shared_ptr<Session>& session, Duration timeout);
  void ask_permit(const std::shared_ptr<Session>& writer, std::vector<base::Secret> given_up);
  /// Closes all sessions, and joins the thread.
  void stop() noexcept EXCLUDES(mutex_);

 private:
  /// Starts the thread if need be.
  void post(std::function<void()> action) EXCLUDES(mutex_);
  void run();
  void run_round();

  const std::shared_ptr<Node> node_;
  base::Reactor& reactor_;
  Roster roster_;
  const std::shared_ptr<Fence> fence_;

  base::Mutex mutex_;
  std::thread thread_ GUARDED_BY(mutex_);
};

}  // namespace yonder::control
