#include "engine/atomic_counters.hpp"

namespace yonder::engine {

std::uint64_t Histogram::count() const {
  std::uint64_t sum = 0;
  for (const control::Count& bucket : buckets) {
    sum += bucket.get();
  }
  return sum;
}

void AtomicCounters::add(const AtomicCounters& other) {
  other.traffic_.for_each([this](Route route, bool write, const control::Traffic::Volume& volume) {
    traffic_.add(route, write, volume.transfers.get(), volume.bytes.get());
  });
  for (std::size_t kind = 0; kind < kinds; ++kind) {
    Histogram& ours = latencies_.at(kind);
    const Histogram& theirs = other.latencies_.at(kind);
    for (std::size_t bucket = 0; bucket < ours.buckets.size(); ++bucket) {
      ours.buckets.at(bucket).add(theirs.buckets.at(bucket).get());
    }
    ours.total_nanoseconds.add(theirs.total_nanoseconds.get());
  }
  failed_.add(other.failed_.get());
  raise_max_latency(other.max_latency_);
}

Counters AtomicCounters::read() const {
  Counters counters{.failed = failed_.get(), .max_latency = Duration(max_latency_)};
  traffic_.for_each([&](Route route, bool /*write*/, const control::Traffic::Volume& volume) {
    Counters::Traffic& sum = counters.by_route.at(static_cast<std::size_t>(route));
    sum.transfers += volume.transfers.get();
    sum.bytes += volume.bytes.get();
  });
  counters.by_route.at(static_cast<std::size_t>(Route::direct)).transfers += latency(empty).count();
  for (const Histogram& histogram : latencies_) {
    counters.total_latency += Duration(histogram.total_nanoseconds.get());
  }
  return counters;
}

}  // namespace yonder::engine
