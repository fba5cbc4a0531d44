#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/bytes.hpp"
#include "base/clock.hpp"
#include "base/fd.hpp"
#include "wire/handshake.hpp"
#include "wire/limits.hpp"
#include "wire/messages.hpp"

namespace yonder::mock {

using base::Bytes;
using base::ByteView;
using Message = wire::Type;

/// Far longer than anything should take: only a fault makes a test wait this long.
constexpr Duration patience = std::chrono::seconds(20);

struct Frame {
  Message type{};
  Bytes body{};

  [[nodiscard]] base::Writer writer() { return base::Writer(body); }
  /// With its header.
  [[nodiscard]] Bytes encoded() const;
};

inline Error error_in(base::Reader& in) {
  const auto error = wire::decode<std::optional<Error>>(in);
  return {error.value().code(), error.value().what()};
}

Bytes header(Message type, std::uint32_t size);

/// A control connection that carries whatever it is given. Its calls block, and throw
/// std::runtime_error when patience runs out.
class Line {
 public:
  explicit Line(base::Fd socket);
  static Line to(const std::string& address);
  static Line from(const base::Fd& listener);

  /// These return false if the other side has closed.
  bool send(ByteView bytes);
  bool send(const Frame& frame) { return send(frame.encoded()); }

  /// Nothing once the other side has closed.
  std::optional<Frame> receive();
  /// The body of the next message. Throws what a goodbye says, and if it has another type.
  Bytes expect(Message type);
  /// What the goodbye says that must come next, and last.
  Error goodbye();
  /// Says that nothing more will come, and discards messages until the other side closes too.
  void hang_up();

  /// Runs again and again during a wait.
  std::function<void()> meanwhile;

 private:
  void wait(short events, base::Time deadline) const;
  bool fill(std::size_t size);

  base::Fd socket_;
  Bytes unread_;
};

}  // namespace yonder::mock
