#pragma once

#include <atomic>

#include "base/mutex.hpp"
#include "control/session.hpp"
#include "control/statistics.hpp"

namespace yonder::engine {

/// Tells an owner of the transfers that it cannot see because they are one-sided. The control
/// thread does that a few times a second, so a transfer costs no message. Thread-safe.
class TallySender {
 public:
  TallySender(control::Session& session, const control::Traffic& traffic)
      : session_(session), traffic_(traffic) {}

  /// Call this after adding to the traffic.
  void on_transfer(base::Time now) {
    if (!has_news_.load(std::memory_order_relaxed)) {
      has_news_ = true;
      session_.node().reactor().tick_by(now + interval);
    }
  }

  /// Sends what is new, if the peer takes it.
  void send() noexcept EXCLUDES(mutex_) {
    has_news_ = false;
    if (!session_.ready() || session_.closed() || !session_.terms().has(wire::metrics)) {
      return;
    }
    const base::Lock lock(mutex_);
    for (const Route route : control::all_routes) {
      for (const bool write : {false, true}) {
        const control::Traffic::Volume& now = traffic_.on(route, write);
        const control::Traffic::Volume& before = sent_.on(route, write);
        const wire::Tally news{static_cast<std::uint8_t>(route), write,
                               now.transfers.get() - before.transfers.get(),
                               now.bytes.get() - before.bytes.get()};
        if (news.transfers > 0 || news.bytes > 0) {
          sent_.add(route, write, news.transfers, news.bytes);
          session_.send(news);
        }
      }
    }
  }

 private:
  static constexpr Duration interval = std::chrono::milliseconds(250);

  control::Session& session_;
  const control::Traffic& traffic_;
  std::atomic<bool> has_news_ = false;
  base::Mutex mutex_;
  control::Traffic sent_ GUARDED_BY(mutex_);
};

}  // namespace yonder::engine
