#include "control/session.hpp"

#include "base/error.hpp"
#include "base/region_checks.hpp"

namespace yonder::control {

void WriterState::add_writable(const fabric::Range& range) {
  const auto start = reinterpret_cast<std::uintptr_t>(range.data);
  const base::Lock lock(mutex_);
  bounds_ = {std::min(bounds_.first, start), std::max(bounds_.second, start + range.size)};
}

WriterState::Bounds WriterState::bounds() const {
  const base::Lock lock(mutex_);
  return bounds_;
}

bool WriterState::overlaps(const WriterState& other) const {
  const Bounds ours = bounds();
  const Bounds theirs = other.bounds();
  return ours.first < theirs.second && theirs.first < ours.second;
}

Session::Session(std::shared_ptr<Node> node, std::string name, bool dialer)
    : node_(std::move(node)), name_(std::move(name)), dialer_(dialer) {}

void Session::establish(const LaneSetup& first, const std::shared_ptr<base::Task>& lane) {
  {
    const base::Lock lock(mutex_);
    if (cause_) {
      throw Error(*cause_);
    }
    terms_ = first.terms;
    lanes_.set_up(*terms_, dialer_);
    channel_ = first.channel;
    first_lane_ = lane;
    if (!terms_->has(wire::permits)) {
      permit_.waive();
    }
    ready_ = true;
  }
  node_->statistics().connections.add();
  node_->log(LogLevel::info, "connected with ", address(), " over ", terms_->provider,
             terms_->local() != nullptr ? ", with the local path" : "");
  wake_watchers();
  settled_.set();
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Session::close(const Error& cause) noexcept {
  if (!closed()) {
    close_as(cause, ready() ? base::error(ErrorCode::disconnected, "disconnected from ", address(),
                                          ": ", cause.what())
                            : base::error(cause.code(), "no connection with ", address(), ": ",
                                          cause.what()));
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Session::close_as(const Error& cause, const Error& error) noexcept {
  const std::shared_ptr<Session> self = shared_from_this();
  on_closing();
  {
    const base::Lock lock(mutex_);
    if (cause_) {
      return;
    }
    cause_ = cause;
    error_ = node_->closing() ? base::context_destroyed() : error;
    if (ready_ && terms_->control_page) {
      terms_->control_page->signal_cut_off();
      if (const LocalPeer* peer = terms_->local()) {
        peer->withdraw_store();
      }
    }
    closed_.set();
  }
  node_->log(
      cause.code() == ErrorCode::disconnected || node_->closing() ? LogLevel::info : LogLevel::warn,
      error_->what());
  wake_watchers();
  on_closed();
  settled_.set();
}

void Session::add_watcher(const std::shared_ptr<base::Task>& task) {
  const base::Lock lock(mutex_);
  std::erase_if(watchers_, [](const auto& old) { return old.expired(); });
  watchers_.push_back(task);
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Session::wake(const std::weak_ptr<base::Task>& task) noexcept {
  if (const std::shared_ptr<base::Task> alive = task.lock()) {
    alive->wake();
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Session::wake_watchers() noexcept {
  std::vector<std::weak_ptr<base::Task>> watchers;
  {
    const base::Lock lock(mutex_);
    watchers = watchers_;
  }
  std::for_each(watchers.begin(), watchers.end(), wake);
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Session::on_lane_open(unsigned index) noexcept {
  if (lanes_.on_open(index)) {
    node_->log(LogLevel::info, "with ", address(), ", lane ", index, " is up again");
    on_lanes_changed();
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Session::on_lane_down(unsigned index, const base::Reason& why) noexcept {
  if (!closed() && lanes_.on_down(index, why)) {
    node_->log(LogLevel::warn, "with ", address(), ", ", *why);
    on_lanes_changed();
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Session::on_lane_failed(unsigned index, const Error& why) noexcept {
  on_lane_down(index, base::reason("lane ", index, " did not open: ", why.what()));
}

}  // namespace yonder::control
