#include "engine/metrics.hpp"

#include <iomanip>

#include "base/exposition.hpp"

namespace yonder::engine {
namespace {

using base::Exposition;
using control::Statistics;
using Volume = control::Traffic::Volume;

/// Returns the exact number of seconds, without trailing zeros.
std::string as_seconds(std::uint64_t nanoseconds) {
  constexpr std::uint64_t second = 1'000'000'000;
  std::string text = base::concat(nanoseconds / second, ".", std::setfill('0'), std::setw(9),
                                  nanoseconds % second);
  text.erase(std::max(text.find_last_not_of('0'), text.find('.') + 1) + 1);
  return text;
}

void write_traffic(Exposition& out, const control::Traffic& own, const Statistics& statistics) {
  const auto samples = [&](const control::Count Volume::*member) {
    for (const control::Traffic* traffic : {&own, &statistics.reported}) {
      traffic->for_each([&](Route route, bool write, const Volume& volume) {
        out.sample({{"role", traffic == &own ? "initiator" : "owner"},
                    {"path", to_string(route)},
                    {"direction", write ? "write" : "read"}},
                   (volume.*member).get());
      });
    }
  };
  out.metric("yonder_transfers_total", "counter",
             "Successful transfers. An owner has the count from its peers.");
  samples(&Volume::transfers);
  out.metric("yonder_bytes_total", "counter", "The bytes of those transfers.");
  samples(&Volume::bytes);
  out.metric("yonder_owner_copied_bytes_total", "counter",
             "Bytes that this context copied for peers. One-sided access is not among them.")
      .sample({{"direction", "read"}}, statistics.copied_out.get())
      .sample({{"direction", "write"}}, statistics.copied_in.get());
  out.metric("yonder_notifications_total", "counter", "Notifications that were queued.")
      .sample({{"direction", "sent"}}, statistics.notifications_sent.get())
      .sample({{"direction", "received"}}, statistics.notifications_received.get());
}

void write_errors(Exposition& out, const Statistics& statistics) {
  out.metric("yonder_errors_total", "counter",
             "An initiator's failed operations, and the requests that an owner refused.");
  for (const control::ErrorCounts* counts : {&statistics.failed, &statistics.refused}) {
    for (std::size_t number = 1; number <= control::ErrorCounts::last_code; ++number) {
      const auto code = static_cast<ErrorCode>(number);
      out.sample({{"role", counts == &statistics.failed ? "initiator" : "owner"},
                  {"code", to_string(code)}},
                 counts->of(code));
    }
  }
}

void write_latencies(Exposition& out, const AtomicCounters& counters) {
  out.metric("yonder_transfer_seconds", "histogram",
             "The time from start to end of this context's successful transfers.");
  for (const auto& [kind, direction] : {std::pair{AtomicCounters::reads, "read"},
                                        {AtomicCounters::writes, "write"},
                                        {AtomicCounters::empty, "notify"}}) {
    const Histogram& histogram = counters.latency(kind);
    std::uint64_t count = 0;
    for (std::size_t bucket = 0; bucket < histogram.buckets.size(); ++bucket) {
      count += histogram.buckets.at(bucket).get();
      const std::string bound =
          bucket == Histogram::last_bucket ? "+Inf" : as_seconds(std::uint64_t{1000} << bucket);
      out.sample({{"direction", direction}, {"le", bound}}, count, "_bucket");
    }
    out.sample({{"direction", direction}}, as_seconds(histogram.total_nanoseconds.get()), "_sum");
    out.sample({{"direction", direction}}, count, "_count");
  }
}

void write_gauges(Exposition& out, Resources& resources, const Gauges& gauges) {
  const auto gauge = [&](std::string_view name, std::uint64_t value, std::string_view help) {
    out.metric(name, "gauge", help).sample({}, value);
  };
  control::Node& node = *resources.node;
  out.metric("yonder_peers", "gauge", "Connections, in either direction.")
      .sample({{"state", "connected"}}, gauges.connected_peers)
      .sample({{"state", "connecting"}}, gauges.connecting_peers);
  out.metric("yonder_connections_total", "counter", "Connections that have been made.")
      .sample({}, node.statistics().connections.get());
  gauge("yonder_pending_transfers", gauges.pending_transfers, "Transfers that have yet to end.");
  gauge("yonder_pending_bytes", gauges.pending_bytes, "The bytes of those transfers.");
  const auto [notifications, notification_bytes] = resources.inbox->backlog();
  gauge("yonder_queued_notifications", notifications, "Notifications that wait to be received.");
  gauge("yonder_queued_notification_bytes", notification_bytes,
        "The bytes of those notifications.");
  gauge("yonder_notification_limit", node.settings().notification_limit, "The most that may wait.");
  const auto [used_bytes, waiting_steps] = resources.staging.demand();
  gauge("yonder_staging_used_bytes", used_bytes, "Staging memory that steps hold now.");
  gauge("yonder_staging_allocated_bytes", resources.staging.allocated_bytes(),
        "Staging memory that has been allocated.");
  gauge("yonder_staging_limit_bytes", node.settings().staging_limit,
        "The most that may be allocated.");
  gauge("yonder_staging_waiting_steps", waiting_steps, "Steps that wait for staging memory.");
  const auto [regions, region_bytes] = node.catalog().totals();
  gauge("yonder_regions", regions, "Regions that are exposed.");
  gauge("yonder_region_bytes", region_bytes, "The bytes of those regions.");
}

void write_rails(Exposition& out, const Gauges& gauges) {
  const auto gauge = [&](std::string_view name, std::string_view help, auto value_of) {
    out.metric(name, "gauge", help);
    for (const auto& [names, rail] : gauges.rails) {
      out.sample({{"provider", names.first}, {"nic", names.second}}, value_of(rail));
    }
  };
  const auto registered = [](auto member) {
    return [member](const Gauges::Rail& rail) {
      std::uint64_t sum = 0;
      for (const auto& registrar : rail.registrars) {
        sum += registrar ? registrar->totals().*member : 0;
      }
      return sum;
    };
  };
  using Totals = std::pair<std::size_t, std::uint64_t>;
  gauge("yonder_rail_up", "0 if lanes on the NIC are down and none is open, and otherwise 1.",
        [](const Gauges::Rail& rail) { return rail.open_lanes > 0 || rail.down_lanes == 0; });
  gauge("yonder_rail_open_lanes", "Lanes on the NIC that can carry bytes.",
        std::mem_fn(&Gauges::Rail::open_lanes));
  gauge("yonder_rail_down_lanes", "Lanes on the NIC that have failed.",
        std::mem_fn(&Gauges::Rail::down_lanes));
  gauge("yonder_registrations", "Ranges of memory that are registered with the NIC.",
        registered(&Totals::first));
  gauge("yonder_registered_bytes", "The bytes of those ranges.", registered(&Totals::second));
}

}  // namespace

std::string metrics_of(Resources& resources) {
  AtomicCounters counters;
  resources.ledger.add_to(counters);
  Gauges gauges;
  resources.ledger.add_to(gauges);
  for (const auto& rail : resources.node->rails().all()) {
    const fabric::Provider& provider = rail->provider();
    gauges.rails[{provider.offer.name, provider.nic.name}].registrars.insert(rail->registrar());
  }

  Exposition out;
  write_traffic(out, counters.traffic(), resources.node->statistics());
  write_errors(out, resources.node->statistics());
  write_latencies(out, counters);
  write_gauges(out, resources, gauges);
  write_rails(out, gauges);
  return out.text();
}

}  // namespace yonder::engine
