#pragma once

#include <algorithm>
#include <vector>

#include "mock/line.hpp"

// An input of the wire target: a byte that picks the Entry, and then what the mock says there.
namespace yonder::mock {

/// How far the mock keeps to the protocol before the input takes over.
enum class Entry : std::uint8_t {
  stranger,  ///< Raw bytes to a listening context.
  offer,     ///< What follows a valid proof in an offer.
  ready,     ///< A script, once the fabric has connected.
  requests,  ///< A script, with the context's regions open.
  answers,   ///< A script, while the context waits for calls and transfers.
  listener,  ///< Raw bytes to a connecting context.
  welcome,   ///< What follows a valid proof and a genuine invitation in a welcome.
};
constexpr unsigned entries = static_cast<unsigned>(Entry::welcome) + 1;

// For Entry::answers: what the context is waiting for.
constexpr std::uint64_t pending_list = 4;
constexpr std::uint64_t pending_handle = 5;
constexpr std::uint64_t pending_open = 6;

// In a script each message is a type, one byte of size and a body. Any bytes are a valid script,
// so mutations reach the handlers and do not end in the framing.

inline Bytes write_script(const std::vector<Frame>& frames) {
  Bytes script;
  for (const Frame& frame : frames) {
    const auto size = static_cast<std::uint8_t>(frame.body.size());
    base::Writer(script).put(frame.type).put(size).raw(ByteView(frame.body).first(size));
  }
  return script;
}

inline std::vector<Frame> read_script(ByteView script) {
  std::vector<Frame> frames;
  for (base::Reader in(script); in.rest().size() >= 2;) {
    const auto type = in.get<Message>();
    const std::size_t size = in.get<std::uint8_t>();
    const ByteView body = in.raw(std::min(size, in.rest().size()));
    frames.push_back({type, Bytes(body.begin(), body.end())});
  }
  return frames;
}

}  // namespace yonder::mock
