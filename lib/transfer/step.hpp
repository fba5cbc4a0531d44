#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/bytes.hpp"
#include "fabric/endpoint.hpp"
#include "peer/link.hpp"
#include "transfer/engine.hpp"
#include "transfer/mappings.hpp"
#include "transfer/scheduler.hpp"

namespace yonder::transfer {

/// The most steps that a link runs at once, and that its peer therefore has to serve.
constexpr std::size_t max_steps = 128;

/// Moves one slice. Over the wire it is always the initiator that reads or writes, and each side
/// puts up either the memory itself or a slot. On the local path, the side whose memory changes
/// does the copy.
class Step final : public fabric::Request {
 public:
  enum class State : std::uint8_t {
    waiting,  ///< For a completion or a message.
    polling,  ///< For a device.
    lacking_slot,
    over,
  };

  Step(peer::Link& link, Workshop& workshop, Mappings& mappings, std::uint32_t id)
      : link_(link), workshop_(workshop), mappings_(mappings), id_(id) {}

  void start(Assignment assignment, std::uint64_t number);
  /// Goes as far as it can without blocking. `progressed` is set if that was anywhere.
  State advance(bool& progressed);
  void on_complete() override;
  /// For lease, done and failed.
  void on_answer(peer::Message type, base::Reader& in);
  /// Reports to the scheduler. Give `interruption` if the endpoint has closed before it was over.
  void finish(Scheduler& scheduler, const Error* interruption) noexcept;

  [[nodiscard]] const Assignment& assignment() const { return assignment_; }
  [[nodiscard]] bool holds_slot() const { return slot_ != nullptr; }
  [[nodiscard]] std::uint64_t number() const { return number_; }

 private:
  enum class Stage : std::uint8_t { choose, prepare, transmit, deliver, commit, confirm, over };

  [[nodiscard]] const Job& job() const { return *assignment_.job; }
  [[nodiscard]] const Slice& slice() const { return assignment_.slice; }
  [[nodiscard]] const Place& place() const { return job().layout.places[slice().first().place]; }
  [[nodiscard]] memory::Device* device() const { return place().range.device; }
  [[nodiscard]] peer::Remote& remote() const {
    return *job().layout.remotes[slice().first().remote];
  }

  [[nodiscard]] bool by_wire() const { return slice().carrier == Carrier::wire; }
  [[nodiscard]] bool bypasses_cache() const;

  // In step.cpp: what all carriers share.
  /// Returns false if it has to wait for a slot.
  bool run_stage();
  bool acquire_slot();
  /// Gathers into `buffer` for a write, and scatters from it for a read.
  [[nodiscard]] CopyList list_through(std::byte* buffer, std::span<memory::Copy> room) const;
  void copy_through_slot();
  base::Writer ask(peer::Message type);
  void release_lease();
  void require_owner_kept_memory() const;

  // In step_wire.cpp.
  void choose_initiator_side();
  void choose_owner_side();
  void prepare_wire();
  void transmit();
  void deliver();
  void ask_to_settle(std::uint64_t handle, Memory here);
  void commit();

  // In step_local.cpp.
  void choose_local_way();
  void prepare_local();
  void copy_local();
  void pull_from_region();
  void ask_owner_to_pull();

  peer::Link& link_;
  Workshop& workshop_;
  Mappings& mappings_;
  const std::uint32_t id_;

  Assignment assignment_;
  std::uint64_t number_ = 0;
  Stage stage_ = Stage::over;
  Way way_;
  std::optional<Error> failure_;

  bool needs_slot_ = false;
  Slot* slot_ = nullptr;
  Slab* slab_ = nullptr;  ///< The slot's, if the bytes pass through it.
  std::unique_ptr<fabric::Registered> own_registration_;
  bool needs_flush_there_ = false;
  bool leased_ = false;  ///< A slot of the owner's, which one of the next two reaches.
  fabric::ImportedKey lease_key_;
  std::shared_ptr<const std::byte> lease_mapping_;

  bool on_wire_ = false;
  bool awaiting_lease_ = false;
  bool awaiting_done_ = false;
  Copying copying_;
};

}  // namespace yonder::transfer
