#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace yonder::fabric {

struct RemoteAddress {
  std::uint64_t address = 0;
  std::uint64_t key = 0;
};

/// Bytes that are contiguous at both ends.
struct RmaPiece {
  std::byte* local = nullptr;
  void* descriptor = nullptr;
  RemoteAddress remote;
  std::uint64_t size = 0;
};

/// Reads or writes of any size. The caller keeps the request and its pieces in place until it
/// completes.
class RmaRequest {
 public:
  bool write = false;
  std::span<const RmaPiece> pieces;
  /// A read of one byte follows the pieces. It cannot overtake a write, so its completion proves
  /// that this endpoint's earlier writes to the same kind of memory have been delivered.
  bool flushes = false;
  /// The byte that this read takes. By default it is one in the peer's host memory.
  std::optional<RemoteAddress> flush_at;

  /// Rail::poll calls this once all its operations have completed.
  virtual void on_complete() = 0;

  virtual ~RmaRequest() = default;

 private:
  friend class RmaQueue;
  std::size_t next_piece_ = 0;
  std::uint64_t posted_ = 0;  ///< Bytes of the next piece.
  unsigned outstanding_ = 0;
  bool flush_is_due_ = false;
  RmaRequest* next_ = nullptr;
};

}  // namespace yonder::fabric
