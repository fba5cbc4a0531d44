#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/bytes.hpp"
#include "fabric/endpoint.hpp"
#include "peer/link.hpp"
#include "transfer/engine.hpp"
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

  Step(peer::Link& link, Workshop& workshop, std::uint32_t id)
      : link_(link), workshop_(workshop), id_(id) {}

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
  enum class Stage : std::uint8_t { choose, prepare, transmit, deliver, conclude, over };

  [[nodiscard]] const Job& job() const { return *assignment_.job; }
  [[nodiscard]] const Slice& slice() const { return assignment_.slice; }
  [[nodiscard]] const Place& place() const { return job().layout.places[slice().first().place]; }
  [[nodiscard]] memory::Device* device() const { return place().range.device; }
  [[nodiscard]] peer::Remote& remote() const {
    return *job().layout.remotes[slice().first().remote];
  }

  /// Returns false if it has to wait for a slot.
  bool run_stage();
  void choose_local_way();
  void choose_initiator_side();
  void choose_owner_side();
  bool acquire_slot();
  void prepare();
  void pull_from_owner();
  void ask_owner_to_pull();
  void transmit();
  void deliver();
  void conclude();
  void copy_through_slot();
  base::Writer ask(peer::Message type);
  void release_lease();

  peer::Link& link_;
  Workshop& workshop_;
  const std::uint32_t id_;

  Assignment assignment_;
  std::uint64_t number_ = 0;
  Stage stage_ = Stage::over;
  Way way_;
  std::optional<Error> failure_;

  bool needs_slot_ = false;
  Slot* slot_ = nullptr;
  std::unique_ptr<fabric::Registered> own_registration_;
  bool needs_flush_there_ = false;
  std::optional<fabric::ImportedKey> lease_;

  bool on_wire_ = false;
  bool awaiting_lease_ = false;
  bool awaiting_done_ = false;
  Copying copying_;
};

}  // namespace yonder::transfer
