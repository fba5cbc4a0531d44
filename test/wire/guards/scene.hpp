#pragma once

#include <functional>
#include <optional>
#include <string>

#include "mock/stage.hpp"
#include "support/catch.hpp"

namespace yonder::mock {

constexpr ErrorCode incompatible = ErrorCode::incompatible_peer;

/// A Stage with a well-behaved peer, which connected before anything went wrong.
struct Scene : Stage {
  Scene() : bystander(options()), old_peer(bystander.connect(context.address())) {}

  /// No byte has changed, and both the old peer and a new one are served, directly and by slots.
  void check_unharmed() const {
    for (const Guarded& guarded : memory) {
      CHECK(guarded.unchanged());
    }
    const Peer new_peer = bystander.connect(context.address(), patience);
    for (const Peer* peer : {&old_peer, &new_peer}) {
      for (const Handle handle : {read_only, device}) {
        Bytes bytes(Guarded::size);
        peer->open(regions[handle - 1].descriptor()).read(0, bytes).wait(patience);
        CHECK((bytes == memory[handle - 1].contents()));
      }
    }
  }

  Context bystander;
  Peer old_peer;
};

inline std::optional<Error> error_of(const std::function<void()>& call) {
  try {
    call();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

inline void check_error(const std::optional<Error>& error, ErrorCode code, std::string_view words) {
  REQUIRE(error.has_value());
  INFO("expected " << to_string(code) << " with \"" << words << '"');
  INFO("got " << to_string(error->code()) << ": " << error->what());
  CHECK(error->code() == code);
  CHECK(std::string_view(error->what()).find(words) != std::string_view::npos);
}

}  // namespace yonder::mock
