#pragma once

#include "base/random.hpp"
#include "wire/codec.hpp"
#include "wire/type.hpp"

// The messages of a lane that has passed the handshake, apart from those of steps.
namespace yonder::wire {

/// A message without a body.
template <Type Which>
struct Signal {
  static constexpr Type type = Which;
  YONDER_FIELDS()
};
using Ping = Signal<Type::ping>;
using Pong = Signal<Type::pong>;
using Doorbell = Signal<Type::doorbell>;
/// Nothing that the sender posted on its closing endpoint can touch the receiver any more.
using Drained = Signal<Type::drained>;
/// The sender's endpoint has closed, so nothing that the receiver posted can land any more.
using Closed = Signal<Type::closed>;
using Room = Signal<Type::room>;

/// A lane, and the NICs that it joins.
struct WantedLane {
  std::uint8_t index = 0;
  std::uint8_t sender_nic = 0;
  std::uint8_t receiver_nic = 0;
  YONDER_FIELDS(index, sender_nic, receiver_nic)
};

struct WantLanes {
  static constexpr Type type = Type::want_lanes;
  /// Without the feature `rails`, all agreed lanes are wanted.
  Added<std::vector<WantedLane>> lanes{};
  YONDER_FIELDS(lanes)
};

struct Contact {
  base::Bytes address{};
  RemoteKey key{};
  YONDER_FIELDS(address, key)
};

/// The first one on the first lane is followed by a LocalVerdict.
struct Ready {
  static constexpr Type type = Type::ready;
  base::Bytes contact{};  ///< An encoded Contact.
  bool needs_doorbell = false;
  YONDER_FIELDS(contact, needs_doorbell)
};

struct LocalVerdict {
  bool agrees = false;
  /// If it agrees, why it cannot read our host memory, and otherwise why it does not agree.
  base::Reason reason{};
  YONDER_FIELDS(agrees, reason)
};

struct Goodbye {
  static constexpr Type type = Type::goodbye;
  std::optional<Error> why{};
  Added<bool> writes_have_ended{};
  YONDER_FIELDS(why, writes_have_ended)
};

struct Reset {
  static constexpr Type type = Type::reset;
  bool on_purpose = false;  ///< The sender's endpoint had not failed.
  YONDER_FIELDS(on_purpose)
};

struct Invite {
  static constexpr Type type = Type::invite;
  base::Bytes invitation{};
  YONDER_FIELDS(invitation)
};

struct AskPermit {
  static constexpr Type type = Type::ask_permit;
  /// The sessions with this owner that the writer closed while writes were under way.
  std::vector<base::Secret> given_up{};
  YONDER_FIELDS(given_up)
};

struct Permit {
  static constexpr Type type = Type::permit;
  /// It holds only for the regions that were open when it was asked for.
  bool partial = false;
  /// Says when it was given, in a form that only the owner reads.
  Added<std::uint64_t> stamp{};
  YONDER_FIELDS(partial, stamp)
};

/// The sender's transfers of one kind that have succeeded since its last Tally of that kind.
struct Tally {
  static constexpr Type type = Type::tally;
  std::uint8_t route = 0;
  bool write = false;
  std::uint64_t transfers = 0;
  std::uint64_t bytes = 0;
  YONDER_FIELDS(route, write, transfers, bytes)
};

struct AskMetrics {
  static constexpr Type type = Type::ask_metrics;
  std::uint64_t call = 0;
  YONDER_FIELDS(call)
};

struct Metrics {
  static constexpr Type type = Type::metrics;
  std::uint64_t call = 0;
  std::string text{};
  YONDER_FIELDS(call, text)
};

struct List {
  static constexpr Type type = Type::list;
  std::uint64_t call = 0;
  std::string after{};
  YONDER_FIELDS(call, after)
};

struct Listed {
  static constexpr Type type = Type::listed;
  std::uint64_t call = 0;
  std::vector<Descriptor> regions{};
  YONDER_FIELDS(call, regions)
};

struct Open {
  struct Wanted {
    std::uint64_t handle = 0;
    std::uint64_t owner = 0;
    std::uint64_t id = 0;  ///< If this is 0, the name counts.
    std::string_view name{};
    YONDER_FIELDS(handle, owner, id, name)
  };

  static constexpr Type type = Type::open;
  std::uint64_t call = 0;
  std::vector<Wanted> regions{};
  YONDER_FIELDS(call, regions)
};

/// How a process on the owner's host reaches a region.
struct LocalSource {
  std::uint64_t address = 0;
  base::Bytes share_handle{};
  std::uint64_t share_offset = 0;
  std::string no_share_reason{};
  YONDER_FIELDS(address, share_handle, share_offset, no_share_reason)
};

struct Grant {
  Descriptor descriptor{};  ///< It has the key for this lane, unless the owner stages the region.
  std::string_view staged_because{};
  bool needs_flush = false;  ///< The owner must flush its GPU before its kernels see a write.
  std::optional<LocalSource> local{};
  YONDER_FIELDS(descriptor, staged_because, needs_flush, local)
};

/// With the feature `rails`, this follows each of Opened's answers that has a Grant.
struct Placement {
  std::uint32_t nearest_nics = 0;
  /// A byte on the region's GPU, for flushing writes to a region that cannot be read.
  std::optional<RemoteKey> flush_byte{};
  YONDER_FIELDS(nearest_nics, flush_byte)
};

struct Opened {
  struct Answer {
    std::uint64_t handle = 0;
    Result<Grant> grant{};
    YONDER_FIELDS(handle, grant)
  };

  static constexpr Type type = Type::opened;
  std::uint64_t call = 0;
  std::uint32_t answers = 0;  ///< This many follow, so that neither side has to hold them all.
  YONDER_FIELDS(call, answers)
};

struct Revoke {
  static constexpr Type type = Type::revoke;
  std::uint64_t handle = 0;
  YONDER_FIELDS(handle)
};

struct Detach {
  static constexpr Type type = Type::detach;
  std::uint64_t handle = 0;
  YONDER_FIELDS(handle)
};

/// An operation on one 64-bit word.
struct Atomic {
  enum class Opcode : std::uint8_t { add = 0, exchange = 1, compare_exchange = 2 };

  Opcode opcode = Opcode::add;
  std::uint64_t offset = 0;
  std::uint64_t value = 0;
  std::uint64_t expected = 0;
  YONDER_FIELDS(opcode, offset, value, expected)
};

struct Apply {
  static constexpr Type type = Type::apply;
  std::uint64_t call = 0;
  std::uint64_t handle = 0;
  Atomic atomic{};
  YONDER_FIELDS(call, handle, atomic)
};

struct Applied {
  static constexpr Type type = Type::applied;
  std::uint64_t call = 0;
  Result<std::uint64_t> old_value{};
  YONDER_FIELDS(call, old_value)
};

struct Notify {
  static constexpr Type type = Type::notify;
  bool resumes = false;
  std::string_view message{};
  YONDER_FIELDS(resumes, message)
};

struct Notified {
  static constexpr Type type = Type::notified;
  bool accepted = false;
  YONDER_FIELDS(accepted)
};

}  // namespace yonder::wire
