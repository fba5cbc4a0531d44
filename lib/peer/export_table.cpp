#include "peer/export_table.hpp"

#include "base/error.hpp"
#include "peer/link.hpp"
#include "peer/node.hpp"
#include "peer/session.hpp"

namespace yonder::peer {
namespace {

void put_local_source(base::Writer& out, const ExposedRegion& exposure) {
  const fabric::Range& range = exposure.range();
  memory::Share share;
  base::Reason fallback_reason;
  if (exposure.may_be_shared() && range.size > 0) {
    try {
      share = memory::allocator(exposure.descriptor.memory).share(range.data, range.size);
    } catch (const Error& failure) {
      fallback_reason = base::reason(failure.what());
    }
  }
  out.put(std::uint64_t{reinterpret_cast<std::uintptr_t>(range.data)});
  put_share(out, share);
  put_reason(out, fallback_reason);
}

}  // namespace

ExposedRegion::Holder ExportTable::holder(std::uint64_t handle) const {
  return {&link_.session(), link_.lane(), handle};
}

fabric::MrCache::Outcome ExportTable::registration(ExposedRegion& exposure) {
  // libfabric registers no empty range, and no operation could touch one.
  return exposure.range().size == 0 ? fabric::MrCache::Outcome()
                                    : exposure.mr_cache.with(link_.registrar());
}

void ExportTable::on_list(base::Reader& in) {
  const auto call = in.get<std::uint64_t>();
  const auto entries = link_.node().catalog().after(in.text(), limit::regions_per_message);
  base::Writer out = link_.send(Message::listed);
  out.put(call).count(entries.size());
  for (const auto& exposure : entries) {
    // The region is held while it is registered, so that it cannot close after the look-up.
    const bool open = exposure->add_holder(holder(0));
    const auto let_go = [&](ExposedRegion* held) { held->remove_holder(holder(0)); };
    const std::unique_ptr<ExposedRegion, decltype(let_go)> hold(exposure.get(), let_go);
    const fabric::Mr* region = open ? registration(*exposure).region : nullptr;
    put_descriptor(out, exposure->descriptor, region != nullptr ? &region->key() : nullptr);
  }
}

void ExportTable::on_open(base::Reader& in) {
  const auto call = in.get<std::uint64_t>();
  const std::size_t count = in.count(sizeof(std::uint64_t));
  in.require(count <= limit::regions_per_message, "it opens too many regions at once");
  base::Writer out = link_.send(Message::opened);
  out.put(call).count(count);
  for (std::size_t i = 0; i < count; ++i) {
    const auto handle = in.get<std::uint64_t>();
    const auto owner = in.get<std::uint64_t>();
    const auto id = in.get<std::uint64_t>();
    const std::string_view name = in.text();
    in.require(handle != 0 && !holds(handle) && name.size() <= limit::name_bytes,
               "it has a bad handle or name");
    out.put(handle);
    std::shared_ptr<ExposedRegion> exposure;
    try {
      exposure = grant(handle, name, owner, id);
    } catch (const Error& refusal) {
      put_error(out.flag(false), refusal);
      continue;
    }
    describe(out.flag(true), *exposure);
  }
}

std::shared_ptr<ExposedRegion> ExportTable::grant(std::uint64_t handle, std::string_view name,
                                                  std::uint64_t owner, std::uint64_t id) {
  if (open_.size() >= limit::open_regions_per_peer) {
    base::fail(ErrorCode::limit_exceeded, "a peer keeps at most ", limit::open_regions_per_peer,
               " regions open");
  }
  const bool by_name = id == 0;
  if (!by_name && owner != link_.node().identity()) {
    base::fail(ErrorCode::region_closed, "the descriptor of ", base::quote(name),
               " comes from another owner, or from before this one restarted; get a new one");
  }
  const Catalog& catalog = link_.node().catalog();
  std::shared_ptr<ExposedRegion> exposure = by_name ? catalog.find(name) : catalog.find(id);
  if (exposure && exposure->add_holder(holder(handle))) {
    open_.emplace(handle, exposure);
    return exposure;
  }
  if (by_name) {
    base::fail(ErrorCode::not_found, "the owner exposes no region named ", base::quote(name),
               "; 'yonder ls' and Peer::list show the names");
  }
  base::fail(ErrorCode::region_closed, "the owner has closed the region ", base::quote(name));
}

void ExportTable::describe(base::Writer& out, ExposedRegion& exposure) {
  const fabric::MrCache::Outcome outcome = registration(exposure);
  put_descriptor(out, exposure.descriptor,
                 outcome.region != nullptr ? &outcome.region->key() : nullptr);
  put_reason(out, outcome.reason);
  memory::Device* device = exposure.range().device;
  out.flag(outcome.region != nullptr && device != nullptr && device->needs_rdma_flush());
  const bool local = link_.lane() == 0 && link_.session().local_peer() != nullptr;
  out.flag(local);
  if (local) {
    put_local_source(out, exposure);
  }
}

void ExportTable::on_detach(base::Reader& in) {
  const auto found = open_.find(in.get<std::uint64_t>());
  if (found != open_.end()) {
    link_.traffic().finish_copies();
    found->second->remove_holder(holder(found->first));
    open_.erase(found);
  }
}

void ExportTable::on_apply(base::Reader& in) {
  const auto call = in.get<std::uint64_t>();
  const auto handle = in.get<std::uint64_t>();
  const Atomic atomic = Atomic::get(in);
  base::Writer out = link_.send(Message::applied);
  out.put(call);
  try {
    // No right is required here, because Atomic::apply checks the rights itself.
    const std::uint64_t old = require(handle, Access()).apply(atomic);
    out.flag(true).put(old);
  } catch (const Error& refusal) {
    put_error(out.flag(false), refusal);
  }
}

const ExposedRegion& ExportTable::require(std::uint64_t handle, Access wanted) const {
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

void ExportTable::revoke(std::uint64_t handle) {
  if (holds(handle)) {
    link_.send(Message::revoke).put(handle);
  }
}

void ExportTable::clear() noexcept {
  for (const auto& [handle, exposure] : open_) {
    exposure->remove_holder(holder(handle));
  }
  open_.clear();
}

}  // namespace yonder::peer
