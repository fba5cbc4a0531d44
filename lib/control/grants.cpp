#include "control/grants.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace yonder::control {
namespace {

/// A queued question takes about this much memory, however short its message is.
constexpr std::size_t question_overhead = 256;

/// Overwrites `descriptor`, and reuses the room that it has.
void describe(const ExposedRegion& region, const fabric::Mr* registered, Descriptor& descriptor) {
  descriptor = region.descriptor;
  if (registered != nullptr) {
    descriptor.keys.assign(1, registered->key());
  } else {
    descriptor.keys.clear();
  }
}

}  // namespace

Grants::Grants(const std::shared_ptr<base::Task>& lane, std::shared_ptr<Session> session,
               const LaneSetup& setup)
    : lane_(*lane),
      weak_lane_(lane),
      is_first_(setup.index == 0),
      confirms_delivery_(setup.rail->confirms_delivery()),
      session_(std::move(session)),
      channel_(setup.channel) {}

void Grants::on_question(wire::Type type, base::ByteView message) {
  if (queued_bytes_ > wire::limit::backlog_bytes) {
    base::fail(ErrorCode::limit_exceeded, "the peer asks for more than it reads");
  }
  Question question{{message.begin(), message.end()}};
  base::Reader in(question.message);
  if (type == wire::Type::list) {
    question.request = wire::decode<wire::List>(in);
  } else if (type == wire::Type::ask_metrics) {
    question.request = wire::decode<wire::AskMetrics>(in);
  } else {
    auto request = wire::decode<wire::Open>(in);
    in.require(request.regions.size() <= wire::limit::regions_per_message,
               "it opens too many regions at once");
    question.request = std::move(request);
  }
  queued_bytes_ += message.size() + question_overhead;
  questions_.push_back(std::move(question));
}

// One question is answered in each round, so that a greedy peer cannot hold the worker.
void Grants::answer_questions() {
  if (busy_ || questions_.empty() || !registrar_) {
    return;
  }
  if (const auto* ask = std::get_if<wire::AskMetrics>(&questions_.front().request)) {
    return answer_metrics(*ask);
  }
  has_given_keys_ = true;
  if (const auto* list = std::get_if<wire::List>(&questions_.front().request)) {
    answer_list(*list, registrar_);
  } else {
    answer_open(std::get<wire::Open>(questions_.front().request), registrar_);
  }
}

void Grants::pop_question() {
  queued_bytes_ -= questions_.front().message.size() + question_overhead;
  questions_.pop_front();
  if (questions_.empty()) {
    withdrawn_.clear();
  } else {
    lane_.activate();
  }
}

void Grants::offload(std::function<void()> work, std::function<void()> answer) {
  busy_ = true;
  lane_.offload(this, std::move(work),
                [this, answer = std::move(answer), used = registrar_](const Error* failure) {
                  busy_ = false;
                  if (failure != nullptr) {
                    throw Error(*failure);
                  }
                  // If the endpoint was replaced meanwhile, the question is answered again with its
                  // keys.
                  if (!cleared_ && used == registrar_) {
                    answer();
                    pop_question();
                  }
                });
}

void Grants::answer_list(const wire::List& request,
                         const std::shared_ptr<fabric::Registrar>& registrar) {
  const auto body = std::make_shared<base::Bytes>();
  offload(
      [this, &request, registrar, body] {
        wire::Listed answer{request.call};
        for (const auto& region :
             session_->node().catalog().after(request.after, wire::limit::regions_per_message)) {
          const ExposedRegion::Use use(*region);
          describe(*region, use ? region->mr_cache.with(*registrar).region : nullptr,
                   answer.regions.emplace_back());
        }
        *body = wire::encode(answer);
      },
      [this, body] {
        channel_->compose(wire::Type::listed, [&](base::Writer& out) { out.raw(*body); });
      });
}

void Grants::answer_metrics(const wire::AskMetrics& request) {
  const auto answer = std::make_shared<wire::Metrics>(wire::Metrics{request.call});
  offload([this, answer] { answer->text = session_->metrics(); },
          [this, answer] { channel_->send(*answer); });
}

bool Grants::is_prepared(const Catalog::Entry& region, const fabric::Registrar& registrar) const {
  const bool is_local = is_first_ && session_->terms().local() != nullptr;
  if (region && needs_flush_byte(*region, registrar)) {
    const fabric::MrCache* byte = session_->node().find_flush_byte(region->range().device);
    if (byte == nullptr || !byte->find(registrar)) {
      return false;
    }
  }
  return !region ||
         (region->mr_cache.find(registrar) && (!is_local || region->knows_local_source()));
}

bool Grants::needs_flush_byte(const ExposedRegion& region,
                              const fabric::Registrar& registrar) const {
  return region.descriptor.access == Access::write && region.range().device != nullptr &&
         !confirms_delivery_ && !registrar.unsupported_reason(region.descriptor.memory.kind);
}

void Grants::prepare(ExposedRegion& region, fabric::Registrar& registrar) const {
  const ExposedRegion::Use use(region);
  if (!use) {
    return;
  }
  region.mr_cache.with(registrar);
  if (is_first_ && session_->terms().local() != nullptr) {
    region.local_source();
  }
  if (needs_flush_byte(region, registrar)) {
    try {
      session_->node().flush_byte(*region.range().device).with(registrar);
    } catch (const Error& failure) {
      session_->node().log(LogLevel::warn, "writes to ", base::quote(region.descriptor.name),
                           " are flushed through host memory: ", failure.what());
    }
  }
}

wire::Placement Grants::placement_of(const ExposedRegion& region,
                                     const fabric::Registrar& registrar) {
  if (nearest_.first != &region.bus_path) {
    nearest_ = {&region.bus_path,
                fabric::nearest_nics(session_->terms().group.nics(), region.bus_path)};
  }
  wire::Placement placement{nearest_.second};
  const fabric::MrCache* byte = needs_flush_byte(region, registrar)
                                    ? session_->node().find_flush_byte(region.range().device)
                                    : nullptr;
  if (const auto outcome = byte != nullptr ? byte->find(registrar) : std::nullopt;
      outcome && outcome->region != nullptr) {
    placement.flush_byte = outcome->region->key();
  }
  return placement;
}

void Grants::answer_open(const wire::Open& request,
                         const std::shared_ptr<fabric::Registrar>& registrar) {
  Catalog& catalog = session_->node().catalog();
  if (session_->terms().local() != nullptr) {
    session_->node().begin_serving_local_peers();
  }
  const Entries found = catalog.try_find(request.regions);
  if (found.size() == request.regions.size() && std::ranges::all_of(found, [&](const auto& region) {
        return is_prepared(region, *registrar);
      })) {
    send_opened(found, *registrar);
    return pop_question();
  }
  const auto entries = std::make_shared<Entries>();
  offload(
      [this, &catalog, &request, registrar, entries] {
        *entries = catalog.find(request.regions);
        for (const Catalog::Entry& region : *entries) {
          if (!is_prepared(region, *registrar)) {
            prepare(*region, *registrar);
          }
        }
      },
      [this, entries, registrar] { send_opened(*entries, *registrar); });
}

void Grants::send_opened(const Entries& entries, const fabric::Registrar& registrar) {
  const auto& request = std::get<wire::Open>(questions_.front().request);
  const bool may_reopen = session_->terms().has(wire::resets);
  base::Bytes answers;
  base::Writer out(answers);
  wire::Opened::Answer answer;
  const base::Lock lock(granting_);
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const wire::Open::Wanted& wanted = request.regions[i];
    const auto known = open_.find(wanted.handle);
    const bool reopens =
        known != open_.end() && may_reopen && wanted.id == known->second->descriptor.id;
    base::require_of_peer(wanted.handle != 0 && (known == open_.end() || reopens) &&
                              wanted.name.size() <= wire::limit::name_bytes,
                          "it has a bad handle or name");
    answer.handle = wanted.handle;
    answer.grant.error.reset();
    try {
      grant(wanted, withdrawn_.contains(wanted.handle) ? nullptr : entries[i], registrar,
            answer.grant.value);
    } catch (const Error& refusal) {
      // The refusal could otherwise blame a region that closed after the session did.
      session_->throw_if_closed();
      answer.grant.error = refusal;
      session_->node().statistics().refused.add(refusal);
    }
    wire::put(out, answer);
    if (!answer.grant.error && session_->terms().has(wire::rails)) {
      wire::put(out, placement_of(*entries[i], registrar));
    }
  }
  channel_->send(wire::Opened{request.call, static_cast<std::uint32_t>(entries.size())},
                 wire::Rest{answers});
}

void Grants::grant(const wire::Open::Wanted& wanted, const Catalog::Entry& region,
                   const fabric::Registrar& registrar, wire::Grant& granted) {
  if (open_.size() >= wire::limit::open_regions_per_peer) {
    base::fail(ErrorCode::limit_exceeded, "a peer keeps at most ",
               wire::limit::open_regions_per_peer, " regions open");
  }
  const bool by_name = wanted.id == 0;
  if (!by_name && wanted.owner != session_->node().identity()) {
    base::fail(ErrorCode::region_closed, "the descriptor of ", base::quote(wanted.name),
               " comes from another owner, or from before this one restarted; get a new one");
  }
  if (!region || !region->add_holder(*this, wanted.handle)) {
    if (by_name) {
      base::fail(ErrorCode::not_found, "the owner exposes no region named ",
                 base::quote(wanted.name), "; 'yonder ls' and Peer::list show the names");
    }
    base::fail(ErrorCode::region_closed, "the owner has closed the region ",
               base::quote(wanted.name));
  }
  open_.emplace(wanted.handle, region);
  if (is_first_ && allows(region->descriptor.access, Access::write)) {
    session_->writer().add_writable(region->range());
  }
  const fabric::MrCache::Outcome outcome =
      region->mr_cache.find(registrar).value_or(fabric::MrCache::Outcome());
  memory::Device* device = region->range().device;
  describe(*region, outcome.region, granted.descriptor);
  granted.staged_because = outcome.reason ? std::string_view(*outcome.reason) : "";
  granted.needs_flush =
      outcome.region != nullptr && device != nullptr && device->needs_rdma_flush();
  if (is_first_ && session_->terms().local() != nullptr) {
    granted.local = region->local_source();
  }
}

void Grants::on_apply(const wire::Apply& request) {
  base::require_of_peer(request.atomic.opcode <= wire::Atomic::Opcode::compare_exchange,
                        "it names an unknown atomic operation");
  wire::Applied answer{request.call};
  try {
    // No right is required here, because ExposedRegion::apply checks the rights itself.
    answer.old_value.value = require(request.handle, Access()).apply(request.atomic);
  } catch (const Error& refusal) {
    session_->throw_if_closed();
    answer.old_value.error = refusal;
  }
  channel_->send(answer);
}

void Grants::on_detach(std::uint64_t handle, std::uint64_t copies) {
  if (auto entry = open_.extract(handle)) {
    detached_.push_back({std::move(entry.mapped()), handle, copies});
  }
  // The handle may be in an open that has yet to be answered.
  if (!questions_.empty()) {
    base::require_of_peer(withdrawn_.size() < wire::limit::open_regions_per_peer,
                          "it detaches more than was open");
    withdrawn_.insert(handle);
  }
}

void Grants::release_detached(std::uint64_t copies) {
  for (; !detached_.empty() && detached_.front().copies <= copies; detached_.pop_front()) {
    detached_.front().region->remove_holder(*this, detached_.front().handle);
  }
}

const ExposedRegion& Grants::require(std::uint64_t handle, Access wanted) const {
  const auto found = open_.find(handle);
  if (found == open_.end()) {
    base::fail(ErrorCode::region_closed, "the owner has closed the region");
  }
  const Descriptor& descriptor = found->second->descriptor;
  if (!allows(descriptor.access, wanted)) {
    base::fail(ErrorCode::access_denied, "the region ", base::quote(descriptor.name),
               " does not grant ", to_string(wanted), " access");
  }
  return *found->second;
}

void Grants::revoke(std::uint64_t handle) {
  { const base::Lock answer_has_left(granting_); }
  // The worker may not have sent the goodbye yet, and the peer must hear the earlier cause.
  if (!session_->closed()) {
    session_->send_on(*channel_, weak_lane_, wire::Revoke{handle});
  }
}

bool Grants::clear() noexcept {
  release_detached(UINT64_MAX);
  for (const auto& [handle, region] : std::exchange(open_, {})) {
    region->remove_holder(*this, handle);
  }
  return !std::exchange(cleared_, true);
}

}  // namespace yonder::control
