#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "peer/link.hpp"
#include "peer/local_peer.hpp"
#include "transfer/engine.hpp"
#include "transfer/mapping_cache.hpp"
#include "transfer/piece_list.hpp"

namespace yonder::transfer {

/// The owner's half of a peer's steps on one link: it stages, packs and pulls. It trusts nothing in
/// a request, and a bad one fails that step alone.
class Responder {
 public:
  Responder(peer::Link& link, StagingArea& staging) : link_(link), staging_(staging) {}

  void on_request(peer::Message type, base::Reader& in);
  peer::Activity advance();
  base::Time on_tick(base::Time now);
  void finish_copies() noexcept;
  void stop() noexcept;

 private:
  /// The owner's state for one of the peer's steps.
  struct PeerRequest {
    enum class Phase : std::uint8_t { idle, queued, copying, leased };

    std::uint32_t id = 0;
    Phase phase = Phase::idle;
    peer::Message type{};
    peer::SlotAccess slot_access{};
    base::Bytes body;  ///< A copy of the message, kept while the request is queued.
    Slot* slot = nullptr;
    Slab* slab = nullptr;  ///< The slot's slab, if the bytes pass through that instead.
    base::Time leased_at;
    PendingCopy copying;
    base::Reason fallback_reason;
    std::shared_ptr<const std::byte> mapping;
    peer::ControlPage::CopyGuard copy_guard;

    [[nodiscard]] Counterpart payload() const {
      return {slab != nullptr ? slab->data() : slot->data(), slot->size(), {}};
    }
  };

  /// Serves or refuses the request. Returns false if the request has to wait for a slot.
  bool attempt(PeerRequest& request, base::ByteView body);
  bool acquire_slot(PeerRequest& request, memory::Device* device, bool for_wire);
  /// Acquires a slot that the peer will access, with a slab if the peer can reach one.
  bool acquire_lease(PeerRequest& request, memory::Device* device);
  bool reserve(PeerRequest& request, base::Reader& in);
  bool fetch(PeerRequest& request, base::Reader& in);
  void commit(PeerRequest& request, base::Reader& in);
  void settle(base::Reader& in);
  bool pull(PeerRequest& request, base::Reader& in);
  void answer(PeerRequest& request);
  void refuse(PeerRequest& request, const Error& why);
  void reset(PeerRequest& request) noexcept;

  peer::Link& link_;
  StagingArea& staging_;
  MappingCache mappings_;
  std::deque<PeerRequest> requests_;  ///< Indexed by the step's id.
  std::vector<PeerRequest*> queued_;
  std::vector<PeerRequest*> copying_;
  std::size_t slots_held_ = 0;
};

}  // namespace yonder::transfer
