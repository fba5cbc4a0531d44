#include "path/work.hpp"

#include "base/error.hpp"
#include "base/executor.hpp"

namespace yonder::path {

Work::Work(Link& own_link, Side side)
    : link(own_link),
      side_(side),
      claim_(link.accounts[static_cast<std::size_t>(side)], link.index,
             [&task = link.task] { task.wake(); }) {}

bool Work::enter_device(const memory::Device* device) {
  if (device != nullptr && !pass_ && !pass_.emplace(&memory::driver_gate())) {
    pass_.reset();
    must_poll = true;
    return false;
  }
  return true;
}

void Work::offload(const void* strand, std::function<void()> work, base::Task::Continuation then) {
  offloaded_ = true;
  link.task.offload(strand, std::move(work), [this, then = std::move(then)](const Error* error) {
    offloaded_ = false;
    if (then) {
      then(error);
    } else if (error != nullptr) {
      failure = *error;
    }
  });
}

bool Work::acquire_slot(SlotNeeds needs) {
  const bool gpu_is_optional = needs.on_gpu && needs.registrar != nullptr;
  if (gpu_is_optional) {
    needs.on_gpu = needs.device != nullptr && !link.provider.host_only() &&
                   !needs.registrar->unsupported_reason(needs.device->memory().kind) &&
                   link.pool.has_gpu_slots(needs.device);
  }
  if (!needs.on_gpu && needs.registrar != nullptr && side_ == Side::initiator &&
      !needs.registrar->wants_local(nullptr)) {
    needs.registrar = nullptr;
  }
  slot = link.pool.claim(claim_, link.now());
  payload = slot != nullptr ? slot->find(side_, needs) : nullptr;
  if (slot == nullptr || payload != nullptr) {
    return payload != nullptr;
  }
  const void* strand =
      needs.device != nullptr ? static_cast<const void*>(needs.device) : &link.pool;
  offload(
      strand, [this, needs] { slot->equip(side_, needs); },
      [this, gpu_is_optional, device = needs.device](const Error* error) {
        if (error == nullptr) {
          return;
        }
        if (gpu_is_optional && error->code() == ErrorCode::fallback_refused) {
          return link.pool.note_no_gpu_slots(device);
        }
        // Under a low memlock limit, fewer slots still get the bytes there.
        slot = nullptr;
        if (error->code() != ErrorCode::out_of_resources ||
            !link.pool.discard(claim_, link.now())) {
          failure = *error;
        }
      });
  return false;
}

bool Work::can_copy(memory::Device* device, std::size_t pieces) {
  std::function<void()> preparation = copier().preparation(device, pieces);
  if (!preparation) {
    return true;
  }
  offload(device, std::move(preparation));
  return false;
}

bool Work::map(memory::Allocator& allocator, wire::SlotShare share, std::uint64_t size,
               bool of_slot) {
  if (!mapping) {
    mapping = link.mappings.find({&allocator, share.handle, share.offset, size}, link.now());
  }
  if (mapping) {
    return true;
  }
  const memory::Share kept{{share.handle.begin(), share.handle.end()}, share.offset};
  offload(
      &allocator,
      [this, &allocator, kept, size] {
        mapping = base::with_blocking_release(&allocator, allocator.map(kept, size));
      },
      [this, &allocator, kept, size, of_slot](const Error* error) {
        if (error != nullptr) {
          failure = Error(ErrorCode::fallback_refused, error->what());
        } else {
          link.mappings.add({&allocator, kept.handle, kept.offset, size}, mapping, of_slot,
                            link.now());
        }
      });
  return false;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
bool Work::poll_copy() noexcept {
  if (!copying.running()) {
    return true;
  }
  const base::Gate::Pass pass(&memory::driver_gate());
  try {
    return pass && copying.finished();
  } catch (...) {
    failure = base::current_error();
    return true;
  }
}

void Work::let_go() noexcept {
  link.pool.release(claim_, link.now());
  stage = 0;
  slot = nullptr;
  payload = nullptr;
  mapping.reset();
  copy_guard.reset();
  failure.reset();
}

}  // namespace yonder::path
