#include "engine/responder.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace yonder::engine {
namespace {

void count_copy(path::Request& request, bool has_failed) {
  if (const std::uint64_t bytes = std::exchange(request.copied_bytes, 0);
      bytes > 0 && !has_failed) {
    control::Statistics& statistics = request.link.session.node().statistics();
    const bool is_read = request.type == wire::Type::fetch || request.type == wire::Type::load;
    (is_read ? statistics.copied_out : statistics.copied_in).add(bytes);
  }
}

}  // namespace

void Responder::on_request(wire::Type type, base::Reader& in) {
  const auto id = base::Reader(in.rest()).get<std::uint32_t>();
  in.require(id < wire::limit::steps && in.rest().size() <= wire::limit::step_bytes,
             "the step is over a limit");
  while (entries_.size() <= id) {
    entries_.emplace_back(link_, static_cast<std::uint32_t>(entries_.size()));
  }
  Entry& entry = entries_[id];
  path::Request& request = entry.request;
  in.require(!entry.running, "the step is busy");
  if (type == wire::Type::release) {
    return request.finish();
  }
  if (type != wire::Type::settle) {
    in.require(std::exchange(request.leased, false) == (type == wire::Type::commit),
               "the step is in another state");
  }
  request.type = type;
  request.stage = 0;
  request.body = in.rest();
  if (base::Activity ignored; !advance(entry, ignored)) {
    // Once a copy has begun, only the start of the message is read again.
    const base::ByteView body = request.stage > 0
                                    ? in.rest().first(std::min<std::size_t>(in.rest().size(), 64))
                                    : in.rest();
    entry.kept.assign(body.begin(), body.end());
    request.body = entry.kept;
    entry.running = true;
    running_.push_back(&entry);
  }
}

bool Responder::advance(Entry& entry, base::Activity& activity) {
  path::Request& request = entry.request;
  const path::State state = path::advance(request, activity.worked);
  if (state != path::State::over) {
    if (request.copying.running() && !entry.copy_number) {
      entry.copy_number = copies_started_++;
    }
    activity.unfinished |= state == path::State::polling;
    return false;
  }
  const std::optional<Error> failure = std::move(request.failure);
  entry.running = false;
  entry.copy_number.reset();
  count_copy(request, failure.has_value());
  if (failure || !request.leased) {
    request.finish();
  }
  if (failure) {
    // After that refusal, the step merely takes another path.
    if (failure->code() != ErrorCode::fallback_refused) {
      link_.session.node().statistics().refused.add(*failure);
    }
    link_.channel.send(wire::Failed{request.id, failure});
  }
  return true;
}

base::Activity Responder::advance() {
  base::Activity activity;
  std::erase_if(running_, [&](Entry* entry) { return advance(*entry, activity); });
  return activity;
}

std::uint64_t Responder::copies_finished() const {
  std::uint64_t oldest = copies_started_;
  for (const Entry* entry : running_) {
    oldest = std::min(oldest, entry->copy_number.value_or(oldest));
  }
  return oldest;
}

void Responder::check_leases(base::Time now) const {
  const Duration timeout = link_.session.node().settings().peer_timeout;
  for (const Entry& entry : entries_) {
    if (entry.request.leased && now - entry.request.claim().since() > timeout &&
        link_.pool.starves_a_peer()) {
      base::fail(ErrorCode::limit_exceeded, "the peer has sat on a staging slot for ",
                 base::in_seconds(timeout), " while others wait for one");
    }
  }
}

bool Responder::finish_copies() {
  return std::ranges::all_of(running_, [](Entry* entry) {
    return !entry->request.is_offloaded() && entry->request.poll_copy();
  });
}

void Responder::interrupt() noexcept {
  for (Entry& entry : entries_) {
    entry.request.finish();
    entry.running = false;
    entry.copy_number.reset();
  }
  running_.clear();
}

}  // namespace yonder::engine
