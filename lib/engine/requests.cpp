#include "engine/requests.hpp"

#include "base/error.hpp"

namespace yonder::engine {

bool ConnectCall::send(control::Imports& /*imports*/) {
  finish(nullptr);
  return true;
}

void ConnectCall::on_ending() noexcept {
  if (error) {
    session_.close(*error);
  }
}

// Several short messages are in flight, so that the owner answers one while this side takes
// another.
bool OpenCall::send(control::Imports& imports) {
  constexpr std::size_t parts_in_flight = 8;
  constexpr std::size_t regions_per_part = wire::limit::regions_per_message / parts_in_flight;
  bool is_complete = false;
  while_running([&] {
    for (; unanswered_ < parts_in_flight && sent_ < remotes_.size(); ++unanswered_) {
      const auto part =
          std::span(remotes_).subspan(sent_, std::min(remotes_.size() - sent_, regions_per_part));
      sent_ += part.size();
      imports.open(part, [this, self = shared_from_this(), &imports](const Error* refusal) {
        --unanswered_;
        refusal != nullptr ? finish(refusal) : void(send(imports));
      });
    }
    is_complete = unanswered_ == 0;
  });
  if (is_complete) {
    finish(nullptr);
  }
  return true;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void OpenCall::on_ending() noexcept {
  for (const auto& remote : std::exchange(remotes_, {})) {
    if (error) {
      remote->settle(*error);
    }
  }
}

bool ListCall::send(control::Imports& imports) {
  imports.list_after(pages_.empty() ? std::string() : pages_.back().back().name,
                     [this, self = shared_from_this(), &imports](std::vector<Descriptor> page) {
                       const bool is_last =
                           page.size() < wire::limit::regions_per_message ||
                           pages_.size() >= wire::limit::regions / wire::limit::regions_per_message;
                       if (while_running([&] { pages_.push_back(std::move(page)); })) {
                         is_last ? finish(nullptr) : void(send(imports));
                       }
                     });
  return true;
}

std::vector<Descriptor> ListCall::regions() const {
  std::vector<Descriptor> all;
  all.reserve((pages_.size() - 1) * wire::limit::regions_per_message + pages_.back().size());
  for (const std::vector<Descriptor>& page : pages_) {
    all.insert(all.end(), page.begin(), page.end());
  }
  return all;
}

bool MetricsCall::send(control::Imports& imports) {
  std::optional<Error> refusal;
  while_running([&] {
    if (!session_->terms().has(wire::metrics)) {
      refusal = base::error(ErrorCode::unsupported, session_->address(),
                            " runs release 0.1, which has no metrics");
      return;
    }
    imports.ask_metrics([this, self = shared_from_this()](std::string text) {
      while_running([&] { text_ = std::move(text); });
      finish(nullptr);
    });
  });
  if (refusal) {
    finish(&*refusal);
  }
  return true;
}

bool AtomicCall::send(control::Imports& imports) {
  std::shared_ptr<control::Remote> remote;
  if (!while_running([&] { remote = remote_; })) {
    return true;
  }
  // An atomic changes the region as a write does, so a failed write must not undo it either.
  if (!remote->is_settled() || !remote->session().permit().covers(started)) {
    return false;
  }
  try {
    remote->require_opened();
  } catch (const Error& refusal) {
    finish(&refusal);
    return true;
  }
  imports.apply(remote->handle, atomic_,
                [this, self = shared_from_this()](const wire::Result<std::uint64_t>& result) {
                  while_running([&] { old_value_ = result.value; });
                  finish(result.error ? &*result.error : nullptr);
                });
  return true;
}

}  // namespace yonder::engine
