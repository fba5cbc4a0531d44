#include "peer/import_table.hpp"

#include "base/error.hpp"
#include "peer/link.hpp"
#include "peer/session.hpp"

namespace yonder::peer {

base::Writer ImportTable::ask(Message question, std::shared_ptr<Call> call) {
  const std::uint64_t number = link_.session().next_number();
  call->question = question;
  calls_.emplace(number, std::move(call));
  base::Writer out = link_.send(question);
  out.put(number);
  return out;
}

Call& ImportTable::find_call(std::uint64_t number, Message question) {
  const auto found = calls_.find(number);
  if (found == calls_.end()) {
    base::fail(ErrorCode::incompatible_peer, "the peer answered a question that was not asked");
  }
  if (found->second->question != question) {
    base::fail(ErrorCode::incompatible_peer, "the peer's message answers another question");
  }
  return *found->second;
}

void ImportTable::finish_call(std::uint64_t number) {
  calls_.extract(number).mapped()->answered.set();
}

void ImportTable::open(std::span<const std::shared_ptr<Remote>> remotes,
                       std::shared_ptr<Call> call) {
  call = call ? std::move(call) : std::make_shared<Call>();
  base::Writer out = ask(Message::open, call);
  out.count(remotes.size());
  call->handles.reserve(remotes.size());
  for (const auto& remote : remotes) {
    call->handles.push_back(remote->handle);
    const Descriptor& wanted = remote->descriptor;
    out.put(remote->handle).put(wanted.owner).put(wanted.id).text(wanted.name);
    regions_[remote->handle].remote = remote;
    remote->attached_lanes |= 1U << link_.lane();
  }
}

void ImportTable::list_after(std::string_view name, std::shared_ptr<Call> call) {
  ask(Message::list, std::move(call)).text(name);
}

void ImportTable::apply(std::uint64_t handle, const Atomic& atomic, std::shared_ptr<Call> call) {
  base::Writer out = ask(Message::apply, std::move(call));
  atomic.put(out.put(handle));
}

void ImportTable::detach(std::uint64_t handle) {
  if (regions_.erase(handle) > 0) {
    link_.send(Message::detach).put(handle);
  }
}

void ImportTable::on_listed(base::Reader& in) {
  const auto number = in.get<std::uint64_t>();
  Call& call = find_call(number, Message::list);
  for (std::size_t left = in.count(1); left > 0; --left) {
    call.listed.push_back(get_descriptor(in));
  }
  finish_call(number);
}

void ImportTable::on_opened(base::Reader& in) {
  const auto number = in.get<std::uint64_t>();
  Call& call = find_call(number, Message::open);
  in.require(in.count(1) == call.handles.size(), "it answers another question");
  for (const std::uint64_t handle : call.handles) {
    in.require(in.get<std::uint64_t>() == handle, "it answers for another region");
    const auto found = regions_.find(handle);
    ImportedRegion given_up;
    ImportedRegion& imported = found == regions_.end() ? given_up : found->second;
    imported.answered = true;
    const std::shared_ptr<Remote> remote = imported.remote.lock();
    if (in.flag()) {
      read_grant(in, imported, link_.lane() == 0 ? remote.get() : nullptr);
      continue;
    }
    const Error refusal = get_error(in);
    if (!call.error) {
      call.error = refusal;
    }
    if (remote) {
      remote->revoked = true;
    }
  }
  finish_call(number);
}

void ImportTable::on_applied(base::Reader& in) {
  const auto number = in.get<std::uint64_t>();
  Call& call = find_call(number, Message::apply);
  if (in.flag()) {
    call.old_value = in.get<std::uint64_t>();
  } else {
    call.error = get_error(in);
  }
  finish_call(number);
}

void ImportTable::read_grant(base::Reader& in, ImportedRegion& imported, Remote* remote) {
  Descriptor descriptor = get_descriptor(in);
  imported.staged_because = get_reason(in, "at the owner, ");
  imported.needs_flush = in.flag();
  if (!descriptor.keys.empty()) {
    imported.key = link_.registrar().import(descriptor.keys.front());
  }
  if (in.flag()) {
    const auto address = in.get<std::uint64_t>();
    memory::Share share = get_share(in);
    base::Reason fallback_reason = get_reason(in, "at the owner, ");
    if (remote != nullptr) {
      remote->address = address;
      remote->share = std::move(share);
      remote->no_share_reason = std::move(fallback_reason);
    }
  }
  if (remote != nullptr) {
    remote->descriptor = std::move(descriptor);
  }
}

void ImportTable::on_revoke(base::Reader& in) {
  const auto handle = in.get<std::uint64_t>();
  if (const ImportedRegion* imported = find(handle)) {
    in.require(revocations_.size() < regions_.size() + limit::open_regions_per_peer,
               "it revokes more than was open");
    if (const std::shared_ptr<Remote> remote = imported->remote.lock()) {
      remote->revoked = true;
    }
    revocations_.push_back({handle, link_.traffic().steps_started()});
  }
}

void ImportTable::advance() {
  while (!revocations_.empty() &&
         link_.traffic().has_finished_first(revocations_.front().steps_started)) {
    const std::uint64_t handle = revocations_.front().handle;
    const ImportedRegion* imported = link_.lane() == 0 ? find(handle) : nullptr;
    if (const auto remote = imported != nullptr ? imported->remote.lock() : nullptr) {
      remote->sever_views();
      remote->unmap_device_memory();
    }
    detach(handle);
    revocations_.pop_front();
  }
}

void ImportTable::clear(const Error& why) noexcept {
  for (const auto& [number, call] : calls_) {
    call->error = why;
    call->answered.set();
  }
  calls_.clear();
  for (const auto& [handle, imported] : regions_) {
    if (const auto remote = link_.lane() == 0 ? imported.remote.lock() : nullptr) {
      remote->sever_views();
    }
  }
  regions_.clear();
  revocations_.clear();
}

}  // namespace yonder::peer
