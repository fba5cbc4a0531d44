#pragma once

#include <map>
#include <memory>

#include "control/session.hpp"

namespace yonder::control {

/// A context's sessions, each until it has closed and none of its writes can land any more. Only
/// the control thread uses it.
class Roster {
 public:
  /// Starts to watch the session's liveness and deadlines. Throws at the limit of peers.
  void add(const std::shared_ptr<Session>& session);
  /// Lets further lanes find an accepted session by its secret.
  void make_joinable(const std::shared_ptr<Session>& session, const base::Secret& secret);
  /// Returns null if there is none.
  [[nodiscard]] std::shared_ptr<Session> find_joinable(const base::Secret& secret) const;
  /// The values are the secrets of the joinable ones.
  [[nodiscard]] const auto& sessions() const { return sessions_; }

 private:
  class Monitor;

  void remove(const std::shared_ptr<Session>& session);

  std::map<std::shared_ptr<Session>, base::Secret> sessions_;
  std::map<base::Secret, std::shared_ptr<Session>> joinable_;
};

}  // namespace yonder::control
