#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/bytes.hpp"
#include "base/latch.hpp"
#include "fabric/registrar.hpp"
#include "peer/atomic.hpp"
#include "peer/remote.hpp"
#include "peer/wire.hpp"

namespace yonder::peer {

class Link;

/// A request to the owner, and its reply. The caller reads the reply once `answered` is set.
struct Call {
  Message question{};
  std::vector<std::uint64_t> handles;  ///< The handles of the regions that an open request names.
  base::Latch answered;
  std::optional<Error> error;
  std::vector<Descriptor> listed;
  std::uint64_t old_value = 0;
};

/// What one lane needs in order to reach a Remote.
struct ImportedRegion {
  std::weak_ptr<Remote> remote;
  bool answered = false;
  /// If there is no key, the owner stages the region's bytes.
  std::optional<fabric::ImportedKey> key;
  base::Reason staged_because;
  bool needs_flush = false;  ///< The owner must flush its GPU before its kernels see a write.
};

/// The initiator's side of a link: which of the peer's regions are open, and their keys.
class ImportTable {
 public:
  explicit ImportTable(Link& link) : link_(link) {}

  /// Asks the owner to open at most limit::regions_per_message regions. `call` may be null.
  void open(std::span<const std::shared_ptr<Remote>> remotes, std::shared_ptr<Call> call);
  void list_after(std::string_view name, std::shared_ptr<Call> call);
  void apply(std::uint64_t handle, const Atomic& atomic, std::shared_ptr<Call> call);
  void detach(std::uint64_t handle);

  /// Returns the region from the time its opening was requested until it is detached, else null.
  [[nodiscard]] const ImportedRegion* find(std::uint64_t handle) const {
    const auto found = regions_.find(handle);
    return found == regions_.end() ? nullptr : &found->second;
  }

  void on_listed(base::Reader& in);
  void on_opened(base::Reader& in);
  void on_applied(base::Reader& in);
  void on_revoke(base::Reader& in);
  /// Detaches revoked regions once the steps that might touch them are over.
  void advance();
  void clear(const Error& why) noexcept;

 private:
  struct Revocation {
    std::uint64_t handle;
    std::uint64_t steps_started;
  };

  base::Writer ask(Message question, std::shared_ptr<Call> call);
  Call& find_call(std::uint64_t number, Message question);
  void finish_call(std::uint64_t number);
  void read_grant(base::Reader& in, ImportedRegion& imported, Remote* remote);

  Link& link_;
  std::unordered_map<std::uint64_t, ImportedRegion> regions_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Call>> calls_;
  std::deque<Revocation> revocations_;
};

}  // namespace yonder::peer
