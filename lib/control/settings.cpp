#include "control/settings.hpp"

#include <sched.h>

#include <algorithm>
#include <bit>

#include "base/error.hpp"
#include "wire/limits.hpp"

namespace yonder::control {
namespace {

constexpr std::uint64_t largest_slot = std::uint64_t{2} << 20;
/// A lane needs a few slots in each direction for copies and wire to overlap.
constexpr std::uint64_t slots_per_lane = 8;
constexpr std::uint64_t least_staging_per_lane = std::uint64_t{64} << 10;

std::optional<bool> switch_from(const char* variable) {
  const std::string text = base::lower_case(base::environment(variable));
  if (text.empty() || text == "auto") {
    return std::nullopt;
  }
  if (text == "on" || text == "1" || text == "true" || text == "yes") {
    return true;
  }
  if (text == "off" || text == "0" || text == "false" || text == "no") {
    return false;
  }
  base::fail(ErrorCode::invalid_argument, variable, " is ", base::quote(text), "; use on or off");
}

LogLevel log_level(const ContextOptions& options) {
  if (options.log_level) {
    return *options.log_level;
  }
  if (const std::string text = base::environment("YONDER_LOG"); !text.empty()) {
    return base::parse_log_level(text);
  }
  return options.log ? LogLevel::warn : LogLevel::off;
}

unsigned default_lanes() {
  cpu_set_t usable;
  const int cores = sched_getaffinity(0, sizeof usable, &usable) == 0 ? CPU_COUNT(&usable) : 1;
  return static_cast<unsigned>(std::clamp(cores / 2, 1, 8));
}

template <typename Value>
Value positive(Value value, std::string_view option) {
  if (value <= Value()) {
    base::fail(ErrorCode::invalid_argument, "the option ", option, " must be above zero");
  }
  return value;
}

}  // namespace

Settings::Settings(const ContextOptions& options)
    : nics(options.nics.empty() ? base::split(base::environment("YONDER_NICS"), ',')
                                : options.nics),
      token(options.token.empty() ? base::environment("YONDER_TOKEN") : options.token),
      insecure(options.insecure || switch_from("YONDER_INSECURE").value_or(false)),
      local(options.local ? options.local : switch_from("YONDER_LOCAL")),
      staging_limit(options.staging_limit),
      pack_below(options.pack_below ? options.pack_below : base::number_from("YONDER_PACK_BELOW")),
      notification_limit(positive(options.notification_limit, "notification_limit")),
      timeout(positive(options.timeout, "timeout")),
      peer_timeout(positive(options.peer_timeout, "peer_timeout")),
      close_timeout(positive(options.close_timeout, "close_timeout")),
      log(log_level(options), options.log) {
  const std::uint64_t chosen =
      options.lanes != 0 ? options.lanes : base::number_from("YONDER_LANES").value_or(0);
  if (chosen > wire::limit::lanes || nics.size() > wire::limit::lanes) {
    base::fail(ErrorCode::limit_exceeded, "a context has at most ", wire::limit::lanes,
               " lanes and as many NICs, not ", std::max<std::uint64_t>(chosen, nics.size()));
  }
  if (staging_limit < least_staging_per_lane) {
    base::fail(ErrorCode::invalid_argument, "the option staging_limit is ", staging_limit,
               "; it must be at least ", least_staging_per_lane, " bytes");
  }
  lanes_chosen = chosen != 0;
  const std::uint64_t wanted =
      lanes_chosen ? chosen : std::max<std::uint64_t>(default_lanes(), nics.size());
  lanes = static_cast<unsigned>(std::min(wanted, staging_limit / least_staging_per_lane));
  slot_size = std::min(largest_slot, std::bit_floor(staging_limit / lanes / slots_per_lane));
}

}  // namespace yonder::control
