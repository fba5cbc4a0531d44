#include "transfer/engine.hpp"

#include "transfer/scheduler.hpp"

namespace yonder::transfer {

Engine::Engine(const peer::Settings& settings)
    : slot_size_(settings.slot_size),
      budget_per_area_(settings.staging_limit / settings.lanes / 2),
      inbox_(std::make_shared<Inbox>(settings.notification_limit)) {}

std::unique_ptr<peer::SessionTraffic> Engine::add_session(peer::Session& session) {
  return std::make_unique<Scheduler>(*this, session);
}

StagingArea& Engine::staging(std::unique_ptr<StagingArea>& kept, fabric::MrAccess use) {
  if (!kept) {
    // NOLINTNEXTLINE(modernize-make-unique): it cannot build an aggregate in place
    kept.reset(new StagingArea{SlotPool(slot_size_, budget_per_area_, use, staging_bytes_), {}});
  }
  return *kept;
}

void Engine::shut_down() noexcept {
  inbox_->close();
  callbacks_.stop();
  initiator_staging_ = {};
  responder_staging_ = {};
}

}  // namespace yonder::transfer
