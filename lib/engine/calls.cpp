#include "engine/calls.hpp"

#include "base/error.hpp"

namespace yonder::engine {

Call::Call(std::shared_ptr<Origin> own_origin, Calls& calls)
    : Operation(std::move(own_origin), calls), calls_(calls) {}

Error Call::timeout_error(Duration allowed) const {
  return base::error(ErrorCode::timed_out, origin->peer_address(), " did not answer within ",
                     base::in_seconds(allowed));
}

void Call::finish(const Error* failure) {
  {
    const base::Lock lock(mutex_);
    if (std::exchange(ending_, true)) {
      return;
    }
  }
  const auto self = std::static_pointer_cast<Call>(shared_from_this());
  {
    const base::Lock lock(calls_.mutex_);
    calls_.running_.erase({base::after(started, timeout), self});
  }
  if (failure != nullptr) {
    error = *failure;
  }
  on_ending();
  end();
}

void Calls::submit(const std::shared_ptr<Call>& call) {
  std::optional<Error> refusal;
  {
    const base::Lock lock(mutex_);
    refusal = stopped_;
    if (!refusal) {
      running_.emplace(base::after(call->started, call->timeout), call);
      unsent_.push_back(call);
      has_unsent_ = true;
    }
  }
  if (refusal) {
    call->finish(&*refusal);
  }
}

void Calls::abort(Operation& operation, const Error& why) {
  static_cast<Call&>(operation).finish(&why);  // NOLINT(*-downcast): only calls name this runner
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Calls::stop(const Error& why) noexcept {
  decltype(running_) running;
  decltype(unsent_) unsent;
  {
    const base::Lock lock(mutex_);
    stopped_ = why;
    running.swap(running_);
    unsent.swap(unsent_);
  }
  for (const auto& [deadline, call] : running) {
    call->finish(&why);
  }
}

base::Time Calls::enforce_deadlines(base::Time now) {
  while (true) {
    std::shared_ptr<Call> overdue;
    {
      const base::Lock lock(mutex_);
      if (running_.empty() || running_.begin()->first > now) {
        return running_.empty() ? base::Time::max() : running_.begin()->first;
      }
      overdue = running_.extract(running_.begin()).value().second;
    }
    const Error why = overdue->timeout_error(overdue->timeout);
    overdue->finish(&why);
  }
}

void Calls::send(control::Imports& imports) {
  while (has_unsent_) {
    std::shared_ptr<Call> call;
    {
      const base::Lock lock(mutex_);
      has_unsent_ = !unsent_.empty();
      if (unsent_.empty()) {
        return;
      }
      call = unsent_.front();
    }
    if (!call->send(imports)) {
      return;
    }
    const base::Lock lock(mutex_);
    if (!unsent_.empty()) {
      unsent_.pop_front();
    }
  }
}

}  // namespace yonder::engine
