#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "peer/settings.hpp"
#include "peer/traffic.hpp"
#include "transfer/callbacks.hpp"
#include "transfer/copier.hpp"
#include "transfer/inbox.hpp"
#include "transfer/slots.hpp"
#include "transfer/tally.hpp"

namespace yonder::transfer {

/// What the links of one lane share for one direction. Starting and serving have one each: two
/// peers that spent all their slots on asking each other would have none left to answer with.
struct Workshop {
  SlotPool slots;
  Copier copier;  ///< After the slots, so that its streams drain before those are freed.
};

/// What all of a context's transfers share.
class Engine final : public peer::TrafficFactory {
 public:
  explicit Engine(const peer::Settings& settings);

  std::unique_ptr<peer::SessionTraffic> add_session(peer::Session& session) override;

  /// These need that lane's lock.
  Workshop& starting(unsigned lane) { return workshop(starting_.at(lane), fabric::Use::local()); }
  Workshop& serving(unsigned lane) {
    return workshop(serving_.at(lane), fabric::Use::remote(Access::read_write));
  }

  [[nodiscard]] Callbacks& callbacks() { return callbacks_; }
  [[nodiscard]] Inbox& inbox() const { return *inbox_; }
  [[nodiscard]] Tally& tally() { return tally_; }
  [[nodiscard]] std::uint64_t staging_bytes() const { return staging_bytes_; }

  /// Once the workers have stopped.
  void shut_down() noexcept;

 private:
  Workshop& workshop(std::unique_ptr<Workshop>& kept, fabric::Use use);

  const std::uint64_t slot_size_;
  const std::uint64_t budget_per_workshop_;
  const std::shared_ptr<Inbox> inbox_;
  std::atomic<std::uint64_t> staging_bytes_ = 0;
  std::array<std::unique_ptr<Workshop>, peer::limit::lanes> starting_;
  std::array<std::unique_ptr<Workshop>, peer::limit::lanes> serving_;
  Callbacks callbacks_;
  Tally tally_;
};

}  // namespace yonder::transfer
