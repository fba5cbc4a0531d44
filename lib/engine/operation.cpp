#include "engine/operation.hpp"

#include "base/error.hpp"

namespace yonder::engine {

bool Operation::wait_until(base::Time deadline) {
  if (has_ended()) {
    return true;
  }
  origin->require_own_process();
  return origin->wait(ended_, deadline);
}

void Operation::abort(const Error& why) {
  if (!has_ended()) {
    origin->require_own_process();
    runner_.abort(*this, why);
  }
}

void Operation::reserve(Attachment kind, const char* otherwise) {
  if ((reserved_.fetch_or(kind) & kind) != 0) {
    base::fail(ErrorCode::invalid_argument, otherwise);
  }
}

// This and end() each announce themselves before they look for the other, and whichever clears the
// bit delivers.
bool Operation::attach(Attachment kind) {
  undelivered_ |= kind;
  return has_ended() && (undelivered_.fetch_and(~kind) & kind) != 0;
}

void Operation::set_callback(Transfer::Callback callback) {
  constexpr const char* rule = "a transfer takes one callback, which is not empty";
  if (!callback) {
    base::fail(ErrorCode::invalid_argument, rule);
  }
  const bool had_ended = has_ended();
  if (!had_ended) {
    origin->require_own_process();
    origin->prepare_callbacks();
  }
  reserve(callback_bit, rule);
  callback_ = std::move(callback);
  if (had_ended || attach(callback_bit)) {
    run_callback();
  }
}

void Operation::set_tag(std::uint64_t tag) {
  origin->require_own_process();
  reserve(tag_bit, "a transfer takes one tag");
  tag_ = tag;
  if (has_ended() || attach(tag_bit)) {
    origin->queue_tag(tag);
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Operation::run_callback() noexcept {
  try {
    std::exchange(callback_, nullptr)(error ? &*error : nullptr);
  } catch (...) {
    origin->log_error(base::concat("a transfer's callback threw: ", base::current_error().what()));
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Operation::end() noexcept {
  if (error) {
    origin->count_error(*error);
  }
  ended_.set();
  const unsigned due = undelivered_ != 0 ? undelivered_.exchange(0) : 0;
  if ((due & tag_bit) != 0) {
    origin->queue_tag(tag_);
  }
  if ((due & callback_bit) != 0) {
    origin->queue_callback([self = shared_from_this()] { self->run_callback(); });
  }
}

}  // namespace yonder::engine
