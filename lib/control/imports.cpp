#include "control/imports.hpp"

#include "base/error.hpp"
#include "base/executor.hpp"

namespace yonder::control {
namespace {

/// The owner should free GPU memory only after its readers have unmapped it. But unmapping waits
/// for the reader's kernels, and the owner would disconnect a reader that took that long.
constexpr Duration unmapping_patience = std::chrono::milliseconds(250);

using Remotes = std::vector<std::shared_ptr<Remote>>;

/// Host memory and each GPU have their own strand, so that one does not wait for another.
void unmap_all(const Remotes& remotes, const std::shared_ptr<void>& until_done) {
  for (const auto& remote : remotes) {
    const Remote::Source* source = remote->source();
    base::run_blocking(source != nullptr ? source->reader : nullptr,
                       [remote, until_done] { remote->unmap(); });
  }
}

}  // namespace

std::uint64_t Imports::expect(wire::Type answer, std::function<void(base::Reader&)> take) {
  const std::uint64_t number = session_.next_number();
  questions_.emplace(number, Question{answer, std::move(take)});
  return number;
}

void Imports::on_answer(wire::Type type, base::Reader& in) {
  auto question = questions_.extract(base::Reader(in.rest()).get<std::uint64_t>());
  if (!question) {
    base::fail(ErrorCode::incompatible_peer, "the peer answered a question that was not asked");
  }
  if (question.mapped().answer != type) {
    base::fail(ErrorCode::incompatible_peer, "the peer's message answers another question");
  }
  question.mapped().take(in);
}

void Imports::open(std::span<const std::shared_ptr<Remote>> remotes,
                   std::function<void(const Error*)> then) {
  wire::Open request;
  request.regions.reserve(remotes.size());
  // The question holds them weakly, so that an unanswered one does not keep the connection open.
  std::vector<std::pair<std::uint64_t, std::weak_ptr<Remote>>> asked;
  asked.reserve(remotes.size());
  for (const auto& remote : remotes) {
    const Descriptor& wanted = remote->descriptor();
    request.regions.push_back({remote->handle, wanted.owner, wanted.id, wanted.name});
    asked.emplace_back(remote->handle, remote);
    regions_[remote->handle].remote = remote;
    remote->attached_lanes |= lane_bit_;
  }
  request.call = expect(wire::Type::opened, [this, asked = std::move(asked),
                                             then = std::move(then)](base::Reader& in) {
    in.require(wire::decode<wire::Opened>(in).answers == asked.size(),
               "it answers another question");
    std::optional<Error> refusal;
    for (const auto& [handle, weak_remote] : asked) {
      auto answer = wire::decode<wire::Opened::Answer>(in);
      in.require(answer.handle == handle, "it answers for another region");
      const bool is_placed = !answer.grant.error && session_.terms().has(wire::rails);
      const auto placement = is_placed ? wire::decode<wire::Placement>(in) : wire::Placement();
      if (!refusal) {
        refusal = answer.grant.error;
      }
      if (const std::shared_ptr<Remote> remote = weak_remote.lock()) {
        take_grant(remote, answer.grant, placement);
      }
    }
    then(refusal ? &*refusal : nullptr);
  });
  channel_.send(request);
  // The owner can then answer one part of a long list while the next is encoded.
  if (remotes.size() > 1) {
    channel_.flush();
  }
}

void Imports::take_grant(const std::shared_ptr<Remote>& remote, wire::Result<wire::Grant>& answer,
                         const wire::Placement& placement) {
  if (answer.error) {
    remote->revoked = true;
    remote->settle(*answer.error);
    return on_revoke(remote->handle);
  }
  wire::Grant& grant = answer.value;
  if (const auto found = regions_.find(remote->handle); found != regions_.end()) {
    ImportedRegion& imported = found->second;
    imported.staged_because = staging_reasons_.get(grant.staged_because.substr(0, wire::max_text));
    imported.needs_flush = grant.needs_flush;
    imported.key.reset();
    if (!grant.descriptor.keys.empty()) {
      imported.key = registrar_->import(grant.descriptor.keys.front());
    }
    imported.flush_byte.reset();
    if (placement.flush_byte) {
      imported.flush_byte = registrar_->import(*placement.flush_byte);
    }
    remote->usable_lanes |= lane_bit_;
  }
  remote->nearest_nics.store(placement.nearest_nics, std::memory_order_relaxed);
  if (!remote->is_settled()) {
    if (allows(grant.descriptor.access, Access::write)) {
      session_.permit().on_writable_opened(lane_.reactor().now());
    }
    base::Reason no_share_reason = sharing_reasons_.get(
        grant.local ? std::string_view(grant.local->no_share_reason).substr(0, wire::max_text)
                    : "");
    remote->settle(std::move(grant), std::move(no_share_reason));
  }
}

void Imports::list_after(std::string name, std::function<void(std::vector<Descriptor>)> then) {
  const std::uint64_t call = expect(wire::Type::listed, [then = std::move(then)](base::Reader& in) {
    then(wire::decode<wire::Listed>(in).regions);
  });
  channel_.send(wire::List{call, std::move(name)});
}

void Imports::ask_metrics(std::function<void(std::string)> then) {
  channel_.send(
      wire::AskMetrics{expect(wire::Type::metrics, [then = std::move(then)](base::Reader& in) {
        then(wire::decode<wire::Metrics>(in).text);
      })});
}

void Imports::apply(std::uint64_t handle, const wire::Atomic& atomic,
                    std::function<void(const wire::Result<std::uint64_t>&)> then) {
  const std::uint64_t call =
      expect(wire::Type::applied, [then = std::move(then)](base::Reader& in) {
        then(wire::decode<wire::Applied>(in).old_value);
      });
  channel_.send(wire::Apply{call, handle, atomic});
}

void Imports::detach(std::uint64_t handle) {
  if (regions_.erase(handle) > 0) {
    channel_.send(wire::Detach{handle});
  }
}

void Imports::use(std::shared_ptr<fabric::Registrar> registrar) {
  registrar_ = std::move(registrar);
  for (auto& [handle, imported] : regions_) {
    if (const std::shared_ptr<Remote> remote = imported.remote.lock()) {
      remote->usable_lanes &= ~lane_bit_;
    }
  }
}

void Imports::on_revoke(std::uint64_t handle) {
  if (const ImportedRegion* imported = find(handle)) {
    base::require_of_peer(revoked_.size() < wire::limit::open_regions_per_peer,
                          "it revokes more than was open");
    if (const std::shared_ptr<Remote> remote = imported->remote.lock()) {
      remote->revoked = true;
    }
    revoked_.push_back(handle);
    revoked_since_ = revoked_since_.value_or(lane_.reactor().now());
  }
}

std::shared_ptr<Remote> Imports::leave(const ImportedRegion& imported) const noexcept {
  std::shared_ptr<Remote> remote = imported.remote.lock();
  if (!remote) {
    return nullptr;
  }
  remote->sever_views();
  remote->usable_lanes &= ~lane_bit_;
  const bool was_last = remote->attached_lanes.fetch_and(~lane_bit_) == lane_bit_;
  return was_last && remote->may_be_mapped() ? remote : nullptr;
}

void Imports::release_revoked() {
  Remotes mapped;
  const auto unmapping = std::make_shared<Unmapping>();
  for (const std::uint64_t handle : std::exchange(revoked_, {})) {
    const ImportedRegion* imported = find(handle);
    std::shared_ptr<Remote> remote = imported != nullptr ? leave(*imported) : nullptr;
    if (remote && remote->descriptor().memory.kind != Memory::Kind::host) {
      regions_.erase(handle);
      unmapping->handles.push_back(handle);
    } else {
      detach(handle);
    }
    if (remote) {
      mapped.push_back(std::move(remote));
    }
  }
  revoked_since_.reset();
  std::shared_ptr<void> until_done;
  if (!unmapping->handles.empty()) {
    unmapping->deadline = lane_.reactor().now() + unmapping_patience;
    lane_.reactor().tick_by(unmapping->deadline);
    unmappings_.push_back(unmapping);
    until_done.reset(static_cast<void*>(nullptr),
                     [this, unmapping, lane = lane_.shared_from_this()](void*) {
                       lane->reactor().post([this, unmapping, lane] { send_detaches(*unmapping); });
                     });
  }
  unmap_all(mapped, until_done);
}

void Imports::send_detaches(Unmapping& unmapping) {
  for (const std::uint64_t handle : std::exchange(unmapping.handles, {})) {
    session_.send_on(channel_, lane_.weak_from_this(), wire::Detach{handle});
  }
}

base::Time Imports::on_tick(base::Time now) {
  for (; !unmappings_.empty() && unmappings_.front()->deadline <= now; unmappings_.pop_front()) {
    send_detaches(*unmappings_.front());
  }
  return unmappings_.empty() ? base::Time::max() : unmappings_.front()->deadline;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Imports::clear() noexcept {
  Remotes mapped;
  for (const auto& [handle, imported] : std::exchange(regions_, {})) {
    if (std::shared_ptr<Remote> remote = leave(imported)) {
      mapped.push_back(std::move(remote));
    }
  }
  unmap_all(mapped, nullptr);
  questions_.clear();
  revoked_.clear();
  revoked_since_.reset();
}

}  // namespace yonder::control
