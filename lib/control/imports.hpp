#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/reactor.hpp"
#include "control/remote.hpp"
#include "fabric/registrar.hpp"
#include "wire/channel.hpp"

namespace yonder::control {

/// What one lane needs in order to reach a Remote.
struct ImportedRegion {
  std::weak_ptr<Remote> remote;
  /// If there is no key, the owner stages the region's bytes.
  std::optional<fabric::ImportedKey> key;
  base::Reason staged_because;
  bool needs_flush = false;  ///< The owner must flush its GPU before its kernels see a write.
  std::optional<fabric::ImportedKey> flush_byte;  ///< See wire::Placement.
};

/// The initiator's side of a lane: its questions to the owner, and which regions it has open.
/// Only the lane's worker uses it.
class Imports {
 public:
  Imports(base::Task& lane, unsigned index, Session& session, wire::Channel& channel)
      : lane_(lane), lane_bit_(lane_bit(index)), session_(session), channel_(channel) {}

  /// Asks the owner to open at most limit::regions_per_message regions. `then` gets the
  /// first refusal or null.
  void open(std::span<const std::shared_ptr<Remote>> remotes,
            std::function<void(const Error*)> then);
  /// Opens regions on this lane that the first lane has opened before.
  void fetch_keys(std::span<const std::shared_ptr<Remote>> remotes) {
    open(remotes, [this](const Error* /*refusal*/) { fetching_keys_ = false; });
    fetching_keys_ = true;
  }
  [[nodiscard]] bool is_fetching_keys() const { return fetching_keys_; }
  void list_after(std::string name, std::function<void(std::vector<Descriptor>)> then);
  void ask_metrics(std::function<void(std::string)> then);
  void apply(std::uint64_t handle, const wire::Atomic& atomic,
             std::function<void(const wire::Result<std::uint64_t>&)> then);
  void detach(std::uint64_t handle);

  /// Whether steps on this lane can use the region.
  [[nodiscard]] bool is_usable(const Remote& remote) const {
    return (remote.usable_lanes.load(std::memory_order_relaxed) & lane_bit_) != 0;
  }
  /// Returns the region from the time its opening was requested until it is detached, else null.
  [[nodiscard]] const ImportedRegion* find(std::uint64_t handle) const {
    const auto found = regions_.find(handle);
    return found == regions_.end() ? nullptr : &found->second;
  }

  /// Takes the registrar of a new endpoint. The keys for an earlier one have to be asked for again.
  void use(std::shared_ptr<fabric::Registrar> registrar);
  /// Takes the owner's answer to a list, an open, an atomic or a request for metrics.
  void on_answer(wire::Type type, base::Reader& in);
  void on_revoke(std::uint64_t handle);

  /// Returns since when the owner has waited for this lane to let go of a region, if it does.
  [[nodiscard]] std::optional<base::Time> revoked_since() const { return revoked_since_; }
  /// Lets go of the revoked regions. Call it when no step touches any of them.
  void release_revoked();
  base::Time on_tick(base::Time now);
  /// Lets go of all regions, once the session has closed and the lane has no step left.
  void clear() noexcept;

 private:
  struct Question {
    wire::Type answer;
    std::function<void(base::Reader&)> take;
  };
  /// Handles whose memory is being unmapped before the owner is told.
  struct Unmapping {
    std::vector<std::uint64_t> handles;
    base::Time deadline;
  };

  std::uint64_t expect(wire::Type answer, std::function<void(base::Reader&)> take);
  void take_grant(const std::shared_ptr<Remote>& remote, wire::Result<wire::Grant>& answer,
                  const wire::Placement& placement);
  /// Returns the region if this was its last lane, and it has to be unmapped.
  std::shared_ptr<Remote> leave(const ImportedRegion& imported) const noexcept;
  void send_detaches(Unmapping& unmapping);

  base::Task& lane_;
  const LaneMask lane_bit_;
  Session& session_;
  wire::Channel& channel_;
  std::shared_ptr<fabric::Registrar> registrar_;

  std::unordered_map<std::uint64_t, ImportedRegion> regions_;
  std::unordered_map<std::uint64_t, Question> questions_;
  base::ReasonCache staging_reasons_{"at the owner, "};
  base::ReasonCache sharing_reasons_{"at the owner, "};
  bool fetching_keys_ = false;
  std::vector<std::uint64_t> revoked_;
  std::optional<base::Time> revoked_since_;
  std::deque<std::shared_ptr<Unmapping>> unmappings_;
};

}  // namespace yonder::control
