#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/reactor.hpp"
#include "control/roster.hpp"

namespace yonder::control {

/// Keeps a write that has failed from landing after one that began later.
///
/// A failed write's bytes can wait in the owner's sockets, for instance while the owner is frozen.
/// So each writer holds a recent permit, and a write whose endpoint closed fails only once all
/// older permits have run out. The owner gives a permit only after it has read what its peers have
/// sent, and has closed each endpoint that a writer of the same memory has given up.
///
/// It runs on the control thread.
class Fence final : public base::Task {
 public:
  /// Has every worker handle what its sockets have received, and then calls its argument.
  using CatchUp = std::function<void(std::function<void()>)>;

  Fence(base::Reactor& reactor, const Roster& roster, CatchUp catch_up)
      : Task(reactor), roster_(roster), catch_up_(std::move(catch_up)) {}

  void ask(const std::shared_ptr<Session>& writer, const std::vector<base::Secret>& given_up);
  /// Says that this process has not run for a while.
  void on_stall(base::Time now);

 private:
  using Sessions = std::vector<std::shared_ptr<Session>>;

  base::Activity advance() override;
  base::Time on_tick(base::Time now) override;
  void fail(const Error& why) noexcept override;

  [[nodiscard]] Sessions writers() const;
  /// Returns false if the writer has to wait.
  bool try_grant(Session& writer, const Sessions& writers) const;

  const Roster& roster_;
  const CatchUp catch_up_;
  Sessions asked_;
  Sessions catching_up_;
  Sessions waiting_;
  base::Time drained_at_{};
};

}  // namespace yonder::control
