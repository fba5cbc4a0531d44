#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.hpp"
#include "doctor/verdicts.hpp"
#include "yonder/yonder.hpp"

// How two doctors talk. Requests and replies are notifications, which travel on the control
// connection, so they arrive whatever the NICs do to the payload.
namespace yonder::doctor {

/// An empty region that only a listening doctor has. Its metadata is `protocol_tag`, and then the
/// NIC to which the listener keeps, if any.
inline constexpr std::string_view doctor_marker = "yonder-doctor";
inline constexpr std::string_view protocol_tag = "1:";
inline constexpr std::string_view trial_region = "yonder-doctor-trial";

/// A reply starts with the text of a failure, which is empty before the results.
enum class Request : std::uint8_t {
  describe,  ///< Returns a Host.
  prepare,   ///< Takes a memory, a Move and a seed, and exposes `trial_region`.
  verify,    ///< Closes that region, and returns its damage.
  /// Takes a NIC and a time in milliseconds. Once the visitor has left, the listener starts again
  /// on the same port with that NIC alone, for one visit that must begin within that time.
  switch_nic,
};

/// A NIC to try, and the GPU to try it with.
struct Rail {
  std::string nic{};  ///< Empty for the NICs that Yonder picks.
  std::string gpu{};
};

/// What one end tells the other of itself.
struct Host {
  std::string version{};
  std::vector<Rail> rails{};  ///< The first has no NIC.
  std::vector<Verdict> verdicts{};
  std::string json{};  ///< As `yonder doctor --json` prints it, without trials.
};

Host describe_this_host();
void encode(const Host& host, base::Writer& out);
Host decode_host(base::Reader& in);

/// Sends a message of any size, in parts.
void send_message(const Peer& peer, base::ByteView message);
/// Adds a part to `message`, and returns whether it was the last.
bool add_part(base::Bytes& message, std::string_view part);

}  // namespace yonder::doctor
