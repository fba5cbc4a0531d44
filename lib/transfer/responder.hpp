#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "peer/link.hpp"
#include "peer/neighbour.hpp"
#include "transfer/engine.hpp"
#include "transfer/mappings.hpp"
#include "transfer/piece_list.hpp"

namespace yonder::transfer {

/// The owner's half of a peer's steps on one link: it stages, packs and pulls. It trusts nothing in
/// a request, and a bad one fails that step alone.
class Responder {
 public:
  Responder(peer::Link& link, Workshop& workshop) : link_(link), workshop_(workshop) {}

  void on_request(peer::Message type, base::Reader& in);
  peer::Activity advance();
  base::Time on_tick(base::Time now);
  void finish_copies() noexcept;
  void stop() noexcept;

 private:
  /// One of the peer's steps.
  struct Errand {
    enum class State : std::uint8_t { idle, queued, copying, leased };

    std::uint32_t id = 0;
    State state = State::idle;
    peer::Message request{};
    peer::Reach reach{};
    base::Bytes body;  ///< Kept while it is queued.
    Slot* slot = nullptr;
    Slab* slab = nullptr;  ///< The slot's, if the bytes pass through it.
    base::Time leased_at;
    Copying copying;
    base::Reason obstacle;
    std::shared_ptr<const std::byte> mapping;
    peer::Beacon::Copying signal;

    [[nodiscard]] Counterpart payload() const {
      return {slab != nullptr ? slab->data() : slot->data(), slot->size(), {}};
    }
  };

  /// Returns false if it has to wait for a slot.
  bool attempt(Errand& errand, base::ByteView body);
  bool acquire_slot(Errand& errand, memory::Device* device, bool for_wire);
  /// The same, for a slot that is to be leased.
  bool acquire_lease(Errand& errand, memory::Device* device);
  bool reserve(Errand& errand, base::Reader& in);
  bool fetch(Errand& errand, base::Reader& in);
  void commit(Errand& errand, base::Reader& in);
  void settle(base::Reader& in);
  bool pull(Errand& errand, base::Reader& in);
  void answer(Errand& errand);
  void refuse(Errand& errand, const Error& why);
  void reset(Errand& errand) noexcept;

  peer::Link& link_;
  Workshop& workshop_;
  Mappings mappings_;
  std::deque<Errand> errands_;  ///< By the step's id.
  std::vector<Errand*> queued_;
  std::vector<Errand*> copying_;
  std::size_t slots_held_ = 0;
};

}  // namespace yonder::transfer
