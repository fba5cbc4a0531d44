#pragma once

#include <vector>

#include "mock/mock.hpp"
#include "yonder/yonder.hpp"

namespace yonder::mock {

/// For a context that the mock can talk to, whatever the environment says. Its time limits exceed
/// the mock's patience, so that none of them can pass for a refusal.
ContextOptions options();

/// A buffer whose middle is for use, between bytes that nothing may touch.
class Guarded {
 public:
  static constexpr std::uint64_t size = 4096;

  Guarded(const Context& context, Memory memory);

  [[nodiscard]] Span span() const { return buffer_.subspan(size, size); }
  [[nodiscard]] Bytes contents() const;
  [[nodiscard]] bool guards_whole() const;
  /// The middle too.
  [[nodiscard]] bool unchanged() const { return snapshot() == original_; }

 private:
  [[nodiscard]] Bytes snapshot() const;

  Buffer buffer_;
  Bytes original_;
};

/// The handles under which Stage::open_regions opens them.
enum Handle : std::uint64_t { read_only = 1, write_only = 2, shared = 3, device = 4 };

/// The context under test, listening on loopback, with a region for each Handle.
struct Stage {
  Stage();

  [[nodiscard]] Line dial() const { return Line::to(context.address()); }
  static void open_regions(Mock& mock);
  /// The context's side of the one connection that is up.
  [[nodiscard]] Peer accept() const;
  /// Has the context open the mock's memory, without its key and then with it. The handles are 1
  /// and 2, and the call's number is 3.
  [[nodiscard]] std::vector<RemoteRegion> open_mock(const Peer& peer, Mock& mock) const;
  /// No guard has changed, and neither has the read-only region.
  [[nodiscard]] bool intact() const;

  Fabric fabric;
  Context context;
  std::vector<Guarded> memory;
  std::vector<Region> regions;
};

}  // namespace yonder::mock
