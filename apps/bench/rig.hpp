#pragma once

#include <deque>
#include <optional>
#include <string>

#include "bench/mailbox.hpp"
#include "bench/plain.hpp"
#include "bench/pool.hpp"
#include "bench/protocol.hpp"
#include "yonder/yonder.hpp"

namespace yonder::bench {

/// A pool on each side, of one size and kind of memory.
struct PoolPair {
  std::uint8_t index = 0;
  Pool local;
  RemoteRegion remote;
};

/// The initiator's connections to the owner, and what it can have the owner do.
class Rig {
 public:
  explicit Rig(const std::string& address);

  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] const Peer& peer() const { return peer_; }

  /// The pools live as long as the rig.
  const PoolPair& add_pools(std::uint64_t size, Memory memory);
  /// These act on one slice of the owner's pool for each of the shape's regions, and return the
  /// time that the owner took.
  Duration expose_slices(const PoolPair& pools, const Shape& shape);
  Duration register_slices(const PoolPair& pools, const Shape& shape);
  std::uint64_t owner_staging_bytes();

  /// Has `move` copy a fresh selection of pages into cleared memory, and throws if any byte is
  /// wrong.
  void check(Direction operation, const PoolPair& pools, const Shape& shape,
             const std::function<void(const PageSelection&)>& move);

  /// Throws ErrorCode::no_provider if the provider has no connected endpoints.
  void connect_plainly(const PoolPair& pools);
  [[nodiscard]] bool has_plain_connection() const { return plain_.has_value(); }
  void set_owner_polling(bool polling);
  void move_plainly(Direction operation, const PageSelection& selection);

 private:
  base::Bytes await_results();
  template <typename... Arguments>
  base::Bytes call(OwnerCommand request, const Arguments&... arguments);

  Context context_;
  Mailbox mailbox_;
  Peer peer_;
  std::deque<PoolPair> pools_;
  std::optional<PlainEnd> plain_;
  RemoteKey plain_key_;
};

}  // namespace yonder::bench
