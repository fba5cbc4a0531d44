#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/bytes.hpp"
#include "fabric/endpoint.hpp"
#include "peer/link.hpp"
#include "transfer/engine.hpp"
#include "transfer/mapping_cache.hpp"
#include "transfer/scheduler.hpp"

namespace yonder::transfer {

/// The most steps that a link runs at once, and that its peer therefore has to serve.
constexpr std::size_t max_steps = 128;

/// Moves one slice. Over the provider, the initiator always posts the read or write, and each
/// side's buffer for it is either the application's memory or a staging slot. On the local path,
/// the process whose memory changes does the copy.
class Step final : public fabric::RmaRequest {
 public:
  enum class State : std::uint8_t {
    waiting,  ///< It waits for a completion or a message.
    polling,  ///< It waits for a GPU copy, which must be polled.
    lacking_slot,
    over,
  };

  Step(peer::Link& link, StagingArea& staging, MappingCache& mappings, std::uint32_t id)
      : link_(link), staging_(staging), mappings_(mappings), id_(id) {}

  void start(Assignment assignment, std::uint64_t number);
  /// Runs as many stages as it can without blocking, and sets `progressed` if it ran any.
  State advance(bool& progressed);
  void on_complete() override;
  /// Handles the owner's lease, done or failed message.
  void on_answer(peer::Message type, base::Reader& in);
  /// Frees the step's resources and reports to the scheduler. `interruption` is the cause if the
  /// endpoint closed before the step was over, and otherwise null.
  void finish(Scheduler& scheduler, const Error* interruption) noexcept;

  [[nodiscard]] const Assignment& assignment() const { return assignment_; }
  [[nodiscard]] bool holds_slot() const { return slot_ != nullptr; }
  [[nodiscard]] std::uint64_t number() const { return number_; }

 private:
  enum class Stage : std::uint8_t { choose, prepare, transmit, deliver, commit, confirm, over };

  [[nodiscard]] const Job& job() const { return *assignment_.job; }
  [[nodiscard]] const Slice& slice() const { return assignment_.slice; }
  [[nodiscard]] const LocalBuffer& local_buffer() const {
    return job().layout.local_buffers[slice().first().local_buffer];
  }
  [[nodiscard]] memory::Device* device() const { return local_buffer().range.device; }
  [[nodiscard]] peer::Remote& remote() const {
    return *job().layout.remotes[slice().first().remote];
  }

  [[nodiscard]] bool by_wire() const { return slice().transport == Transport::wire; }
  [[nodiscard]] bool bypasses_cache() const;

  // These are in step.cpp, and serve all transports.
  /// Runs the current stage. Returns false if the step has to wait for a slot.
  bool run_stage();
  bool acquire_slot();
  /// Builds the copies that gather into `buffer` for a write, or scatter from it for a read.
  [[nodiscard]] CopyList list_through(std::byte* buffer, std::span<memory::Copy> room) const;
  void copy_through_slot();
  base::Writer ask(peer::Message type);
  void release_lease();
  void require_owner_kept_memory() const;

  // These are in step_wire.cpp.
  void choose_initiator_side();
  void choose_owner_side();
  void prepare_wire();
  void transmit();
  void deliver();
  void ask_to_settle(std::uint64_t handle, Memory here);
  void commit();

  // These are in step_local.cpp.
  void choose_local_path();
  void prepare_local();
  void copy_local();
  void pull_from_region();
  void ask_owner_to_pull();

  peer::Link& link_;
  StagingArea& staging_;
  MappingCache& mappings_;
  const std::uint32_t id_;

  Assignment assignment_;
  std::uint64_t number_ = 0;
  Stage stage_ = Stage::over;
  StepPath path_;
  std::optional<Error> failure_;

  bool needs_slot_ = false;
  Slot* slot_ = nullptr;
  Slab* slab_ = nullptr;  ///< The slot's slab, if the bytes pass through that instead.
  std::unique_ptr<fabric::Mr> own_mr_;
  bool needs_flush_there_ = false;
  /// Whether the owner has leased a slot to this step. The provider reaches that slot by
  /// lease_key_, and the local path by lease_mapping_.
  bool leased_ = false;
  fabric::ImportedKey lease_key_;
  std::shared_ptr<const std::byte> lease_mapping_;

  bool on_wire_ = false;
  bool awaiting_lease_ = false;
  bool awaiting_done_ = false;
  PendingCopy copying_;
};

}  // namespace yonder::transfer
