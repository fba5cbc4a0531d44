#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/bytes.hpp"
#include "base/event.hpp"
#include "fabric/registrar.hpp"
#include "peer/atomic.hpp"
#include "peer/remote.hpp"
#include "peer/wire.hpp"

namespace yonder::peer {

class Link;

/// A question to the owner. Its fields are read once `answered` is set.
struct Call {
  Message question{};
  std::vector<std::uint64_t> handles;  ///< That it opens.
  base::Event answered;
  std::optional<Error> error;
  std::vector<Descriptor> listed;
  std::uint64_t old_value = 0;
};

/// A Remote as one lane reaches it.
struct Attachment {
  std::weak_ptr<Remote> remote;
  bool answered = false;
  std::optional<fabric::ImportedKey> key;  ///< Without one, the owner stages.
  base::Reason staged_because;
  bool needs_flush = false;  ///< The owner must act before its kernels see a write.
};

/// The initiator's side of a link: which of the peer's regions are open, and their keys.
class Directory {
 public:
  explicit Directory(Link& link) : link_(link) {}

  /// At most limit::regions_per_message of them. `call` may be null.
  void open(std::span<const std::shared_ptr<Remote>> remotes, std::shared_ptr<Call> call);
  void list_after(std::string_view name, std::shared_ptr<Call> call);
  void apply(std::uint64_t handle, const Atomic& atomic, std::shared_ptr<Call> call);
  void detach(std::uint64_t handle);

  /// Null unless opening has begun and it is not detached.
  [[nodiscard]] const Attachment* find(std::uint64_t handle) const {
    const auto found = attachments_.find(handle);
    return found == attachments_.end() ? nullptr : &found->second;
  }

  void on_listed(base::Reader& in);
  void on_opened(base::Reader& in);
  void on_applied(base::Reader& in);
  void on_revoke(base::Reader& in);
  /// Lets go of revoked regions once the steps that might touch them are over.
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
  void read_grant(base::Reader& in, Attachment& attachment, Remote* remote);

  Link& link_;
  std::unordered_map<std::uint64_t, Attachment> attachments_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Call>> calls_;
  std::deque<Revocation> revocations_;
};

}  // namespace yonder::peer
