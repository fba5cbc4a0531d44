#pragma once

#include <optional>
#include <string>

#include "doctor/moves.hpp"
#include "doctor/protocol.hpp"

namespace yonder::doctor {

struct Outcome {
  std::optional<Path> path{};  ///< Set if the transfer finished, whatever its bytes.
  std::string failure{};
};

/// A connection to a listening doctor, from a context of its own.
class Visit {
 public:
  /// Throws if the other end is no such doctor.
  Visit(const std::string& address, const ContextOptions& options);

  /// The NIC to which the listener keeps, or "".
  [[nodiscard]] const std::string& listeners_nic() const { return listeners_nic_; }
  /// Whether it is worth trying more: the listener is still there, and nothing has hung.
  [[nodiscard]] bool is_sound() const { return peer_.connected() && !has_hung_; }

  Host describe_listener();
  /// Takes effect when this visit has ended. The listener then waits that long for the next.
  void switch_listener_to(const std::string& nic, Duration patience);
  /// Makes one move, and checks the whole allocation at both ends.
  Outcome try_move(Move move, Memory here, const std::string& there);

 private:
  /// Returns the results, which are valid until the next request.
  base::Reader ask(Request request, base::ByteView arguments = {});

  Duration timeout_;
  Context context_;
  Peer peer_;
  std::string listeners_nic_;
  base::Bytes reply_;
  bool has_hung_ = false;
};

}  // namespace yonder::doctor
