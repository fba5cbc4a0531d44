#include "fabric/quirks.hpp"

#include <rdma/fabric.h>

#include <array>
#include <string_view>

namespace yonder::fabric {
namespace {

struct QuirkRow {
  std::string_view provider;
  std::uint32_t before_version;
  Quirks quirks;
};

constexpr std::uint32_t any_version = UINT32_MAX;

/// The first row that matches counts.
constexpr auto quirk_table = std::to_array<QuirkRow>({
    // Waiting through epoll would cost a wake-up call in the kernel for each packet.
    {"tcp", FI_VERSION(1, 18), {.wait = Quirks::Wait::by_poll_list, .needs_hang_up = true}},
    {"tcp;ofi_rxm", FI_VERSION(1, 18), {.wait = Quirks::Wait::never, .needs_hang_up = true}},
    {"sockets",
     any_version,
     {.sets_up_beside_polling = true,
      .closing_pauses_events = true,
      .blocks_in_first_operation = true,
      .needs_hang_up = true}},
    {"verbs", any_version, {.sets_up_beside_polling = true}},
    {"efa", any_version, {.sets_up_beside_polling = true}},
    {"cxi", any_version, {.sets_up_beside_polling = true}},
    {"strict", any_version, {.sets_up_beside_polling = true, .closing_pauses_events = true}},
});

}  // namespace

Quirks quirks_of(const Offer& provider) {
  for (const QuirkRow& row : quirk_table) {
    if (row.provider == provider.name && provider.libfabric_version < row.before_version) {
      return row.quirks;
    }
  }
  // rxm leaves a closed endpoint in the queue's wait set, and the next fi_trywait crashes.
  return {.wait = provider.layered() ? Quirks::Wait::never : Quirks::Wait::by_descriptor};
}

}  // namespace yonder::fabric
