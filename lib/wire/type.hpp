#pragma once

#include <cstdint>

namespace yonder::wire {

/// The messages of a lane's control connection. docs/wire-format.md describes each one.
enum class Type : std::uint8_t {
  hello = 1,
  challenge = 2,
  offer = 3,
  welcome = 4,
  ready = 5,
  goodbye = 6,
  reset = 7,
  invite = 8,
  drained = 9,

  ping = 10,
  pong = 11,
  doorbell = 12,
  want_lanes = 13,
  ask_permit = 14,
  permit = 15,
  closed = 16,
  tally = 17,

  list = 20,
  listed = 21,
  open = 22,
  opened = 23,
  revoke = 24,
  detach = 25,
  apply = 26,
  applied = 27,
  ask_metrics = 28,
  metrics = 29,

  fetch = 30,
  reserve = 31,
  lease = 32,
  release = 33,
  commit = 34,
  settle = 35,
  pull = 36,
  done = 37,
  failed = 38,

  notify = 39,
  notified = 40,
  room = 41,

  load = 42,
  store = 43,
};

/// Whether someone waits for the message or its answer, so that more are likely to follow.
constexpr bool is_work(Type type) { return type >= Type::list; }

/// Whether the body starts with a step's number.
constexpr bool is_for_step(Type type) {
  return (type >= Type::fetch && type <= Type::failed) || type == Type::load || type == Type::store;
}

}  // namespace yonder::wire
