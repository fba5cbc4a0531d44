#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "peer/settings.hpp"
#include "peer/traffic.hpp"
#include "transfer/atomic_counters.hpp"
#include "transfer/callbacks.hpp"
#include "transfer/copier.hpp"
#include "transfer/inbox.hpp"
#include "transfer/slots.hpp"

namespace yonder::transfer {

/// The slots and the copier that all links of one lane share. Initiators and responders have
/// separate areas: two peers that spent all their slots on requests to each other would have none
/// left to answer with.
struct StagingArea {
  SlotPool slots;
  Copier copier;  ///< Declared last, so that its streams drain before the slots are freed.
};

/// The state that all of a context's transfers share.
class Engine final : public peer::TrafficFactory {
 public:
  explicit Engine(const peer::Settings& settings);

  std::unique_ptr<peer::SessionTraffic> add_session(peer::Session& session) override;

  /// The caller of these two holds the lock of that lane's worker.
  StagingArea& initiator_staging(unsigned lane) {
    return staging(initiator_staging_.at(lane), fabric::MrAccess::local());
  }
  StagingArea& responder_staging(unsigned lane) {
    return staging(responder_staging_.at(lane), fabric::MrAccess::remote(Access::read_write));
  }

  [[nodiscard]] Callbacks& callbacks() { return callbacks_; }
  [[nodiscard]] Inbox& inbox() const { return *inbox_; }
  [[nodiscard]] AtomicCounters& counters() { return counters_; }
  [[nodiscard]] std::uint64_t staging_bytes() const { return staging_bytes_; }

  /// Call this after the workers have stopped.
  void shut_down() noexcept;

 private:
  StagingArea& staging(std::unique_ptr<StagingArea>& kept, fabric::MrAccess use);

  const std::uint64_t slot_size_;
  const std::uint64_t budget_per_area_;
  const std::shared_ptr<Inbox> inbox_;
  std::atomic<std::uint64_t> staging_bytes_ = 0;
  std::array<std::unique_ptr<StagingArea>, peer::limit::lanes> initiator_staging_;
  std::array<std::unique_ptr<StagingArea>, peer::limit::lanes> responder_staging_;
  Callbacks callbacks_;
  AtomicCounters counters_;
};

}  // namespace yonder::transfer
