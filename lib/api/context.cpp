#include "yonder/context.hpp"

#include "api/internal.hpp"
#include "api/options_v1.hpp"
#include "api/region_state.hpp"
#include "engine/dispatcher.hpp"
#include "engine/metrics.hpp"
#include "engine/requests.hpp"
#include "fabric/shm_hooks.hpp"
#include "memory/protection.hpp"
#include "path/registered_block.hpp"

namespace yonder {
namespace {

class ContextState {
 public:
  explicit ContextState(const ContextOptions& options)
      : resources(std::make_shared<engine::Resources>(options)) {}
  ContextState(const ContextState&) = delete;
  ContextState& operator=(const ContextState&) = delete;

  ~ContextState() {
    if (resources->node->inherited()) {
      // In a forked child the threads do not exist, and the connections belong to the parent.
      // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new)
      static auto* const abandoned = new std::vector<std::shared_ptr<engine::Resources>>;
      abandoned->push_back(resources);
      return;
    }
    resources->shut_down();
  }

  const std::shared_ptr<engine::Resources> resources;
  std::string address;
};

const std::shared_ptr<engine::Resources>& resources_of(const Context& context) {
  const auto& resources = Internal::get<ContextState>(context).resources;
  resources->node->require_own_process();
  return resources;
}

const std::shared_ptr<control::Node>& node_of(const Context& context) {
  return resources_of(context)->node;
}

engine::Inbox& inbox_of(const Context& context) { return *resources_of(context)->inbox; }

Peer peer_of(const std::shared_ptr<control::Session>& session) {
  return Internal::make<Peer>(
      std::shared_ptr<engine::Dispatcher>(session, &engine::Dispatcher::of(*session)));
}

Notification notification_of(engine::Inbox::QueuedNotification notification) {
  return {peer_of(notification.sender), std::move(notification.message)};
}

/// Returns the application's reference, which is counted apart from the library's. When its last
/// copy is gone, the connection closes.
std::shared_ptr<control::Session> closing_reference(std::shared_ptr<control::Session> session) {
  control::Session* const raw = session.get();
  return {
      raw, [session = std::move(session)](control::Session*) mutable {
        if (!session->node().inherited()) {
          session->close(Error(ErrorCode::disconnected, "the application closed the connection"));
        }
        session.reset();
      }};
}

std::shared_ptr<path::RegisteredBlock> registered(control::Node& node,
                                                  std::shared_ptr<path::RegisteredBlock> block) {
  for (const auto& registrar : node.rails().registrars()) {
    block->prepare(*registrar);
  }
  return block;
}

std::shared_ptr<control::ExposedRegion> make_exposure(const control::Node& node,
                                                      const RegionSpec& spec,
                                                      fabric::Registrar* registrar,
                                                      memory::ProtectionCheck& protection) {
  control::require_short_name(spec.name);
  if (spec.metadata.size() > wire::limit::metadata_bytes) {
    base::fail(ErrorCode::limit_exceeded, "a region's metadata has at most ",
               wire::limit::metadata_bytes, " bytes, not ", spec.metadata.size());
  }
  if (spec.access < Access::read || spec.access > Access::read_write) {
    base::fail(ErrorCode::invalid_argument, "access must be read, write or read_write");
  }
  path::LocalBuffer local_buffer = path::LocalBuffer::of(spec.memory);
  const fabric::Range range{static_cast<std::byte*>(spec.memory.data()), spec.memory.size(),
                            local_buffer.range.device};
  if (local_buffer.block && !local_buffer.block->owns_memory()) {
    local_buffer.block.reset();
  }
  if (!local_buffer.block && range.device == nullptr) {
    protection.require(range.data, range.size, spec.access);
  }
  auto exposure =
      std::make_shared<control::ExposedRegion>(Descriptor{.name = spec.name,
                                                          .size = range.size,
                                                          .access = spec.access,
                                                          .memory = memory::memory_of(range.device),
                                                          .owner = node.identity(),
                                                          .id = base::random_id(),
                                                          .metadata = spec.metadata},
                                               range, std::move(local_buffer.block));
  if (registrar != nullptr && range.size > 0) {
    if (const fabric::Mr* region = exposure->mr_cache.with(*registrar).region) {
      exposure->descriptor.keys.push_back(region->key());
    }
  }
  if (range.device != nullptr) {
    memory::warm_up(*range.device);
  }
  // Sharing it now saves each open a trip through the executor.
  if (node.serves_local_peers() && !exposure->knows_local_source()) {
    exposure->local_source();
  }
  return exposure;
}

/// libfabric hides shm when /dev/shm is small, which would look as if it were not installed.
void require_room_for_shm(fabric::Providers& providers) {
  const std::string named = base::lower_case(providers.restriction());
  if (named.find("shm") != std::string::npos && named.find('^') == std::string::npos &&
      fabric::is_shm_short_of_room() && providers.nics().empty()) {
    throw fabric::shm_is_full();
  }
}

}  // namespace

std::string_view version() noexcept { return YONDER_VERSION; }

Context::Context(const ContextOptions& options) {
  auto running = std::make_shared<ContextState>(options);
  require_room_for_shm(running->resources->node->providers());
  if (!options.listen.empty()) {
    running->address = running->resources->controller.listen(
        options.listen, [resources = running->resources](std::string name) {
          return std::make_shared<engine::Dispatcher>(resources, std::move(name), false);
        });
  }
  state_ = std::move(running);
}

// Programs that were built against release 0.1 call its constructor by these two names.
YONDER_API void construct_v1(Context* place, const ContextOptionsV1& options) __asm__(
    "_ZN6yonder7ContextC2ERKNS_14ContextOptionsE");
[[gnu::alias("_ZN6yonder7ContextC2ERKNS_14ContextOptionsE")]] YONDER_API void construct_complete_v1(
    Context* place,
    const ContextOptionsV1& options) __asm__("_ZN6yonder7ContextC1ERKNS_14ContextOptionsE");

void construct_v1(Context* place, const ContextOptionsV1& options) {
  std::construct_at(place, options.current());
}

Context& Context::operator=(Context&& other) noexcept = default;

Context::~Context() = default;

const std::string& Context::address() const { return Internal::get<ContextState>(*this).address; }

std::uint64_t Context::identity() const {
  return Internal::get<ContextState>(*this).resources->node->identity();
}

Buffer Context::allocate(std::uint64_t size, Memory memory) const {
  return Internal::make<Buffer>(
      registered(*node_of(*this), path::RegisteredBlock::allocate(size, memory)));
}

Registration Context::register_memory(Span memory) const {
  auto block = registered(*node_of(*this), path::RegisteredBlock::adopt(memory));
  if (block->range().device != nullptr) {
    memory::warm_up(*block->range().device);
  }
  return Internal::make<Registration>(std::move(block));
}

Region Context::expose(std::string_view name, Span memory, Access access) const {
  const RegionSpec spec{std::string(name), memory, access};
  return std::move(expose_all({&spec, 1}).front());
}

Region Context::expose(std::string_view name, ConstSpan memory) const {
  // NOLINTNEXTLINE(*-const-cast): nothing writes to a read-only region
  return expose(name, Span(const_cast<void*>(memory.data()), memory.size()), Access::read);
}

std::vector<Region> Context::expose_all(std::span<const RegionSpec> regions) const {
  const std::shared_ptr<control::Node>& node = node_of(*this);
  const auto registrars = node->rails().registrars();
  std::vector<control::Catalog::Entry> exposures;
  exposures.reserve(regions.size());
  memory::ProtectionCheck protection;
  for (const RegionSpec& spec : regions) {
    exposures.push_back(make_exposure(
        *node, spec, registrars.empty() ? nullptr : registrars.front().get(), protection));
  }
  std::vector<Region> handles;
  handles.reserve(regions.size());
  for (const auto& exposure : exposures) {
    handles.push_back(Internal::make<Region>(std::make_shared<RegionState>(node, exposure)));
  }
  node->catalog().add(exposures);
  return handles;
}

Future<Peer> Context::connect_async(std::string_view address,
                                    std::optional<Duration> timeout) const {
  const std::shared_ptr<engine::Resources>& resources = resources_of(*this);
  const auto session = std::make_shared<engine::Dispatcher>(resources, std::string(address), true);
  const auto call =
      std::make_shared<engine::ConnectCall>(session->as_origin(), session->calls(), *session);
  // The handshake enforces the deadline, because it can tell how far it got.
  call->timeout = Duration::max();
  session->submit(call);
  try {
    resources->controller.connect(session, timeout.value_or(resources->node->settings().timeout));
  } catch (const Error& failure) {
    session->close_as(failure, failure);
  }
  return Internal::make_future<Peer>(
      call, [handle = closing_reference(session)] { return peer_of(handle); });
}

Peer Context::connect(std::string_view address, std::optional<Duration> timeout) const {
  return connect_async(address, timeout).get();
}

Peer Context::accept(std::optional<Duration> timeout) const {
  engine::Resources& resources = *resources_of(*this);
  if (address().empty()) {
    base::fail(ErrorCode::invalid_argument, "this context does not listen; set the option listen");
  }
  const Duration patience = timeout.value_or(resources.node->settings().timeout);
  const std::shared_ptr<control::Session> session = resources.accept(base::after(patience));
  if (!session) {
    base::fail(ErrorCode::timed_out, "no peer connected to ", address(), " within ",
               base::in_seconds(patience));
  }
  return peer_of(session);
}

std::optional<Notification> Context::receive(Duration patience) const {
  auto notification = inbox_of(*this).receive(base::after(patience));
  return notification ? std::optional(notification_of(std::move(*notification))) : std::nullopt;
}

void Context::on_notification(std::function<void(Notification)> callback) const {
  on_notification({}, std::move(callback));
}

void Context::on_notification(std::string_view prefix,
                              std::function<void(Notification)> callback) const {
  if (!callback) {
    base::fail(ErrorCode::invalid_argument, "the callback for notifications is empty");
  }
  auto forward = [callback = std::move(callback)](engine::Inbox::QueuedNotification notification) {
    callback(notification_of(std::move(notification)));
  };
  if (prefix.empty()) {
    inbox_of(*this).forward_to(std::move(forward));
  } else {
    inbox_of(*this).divert(std::string(prefix), std::move(forward));
  }
}

std::optional<std::uint64_t> Context::take_ended() const { return inbox_of(*this).take_ended(); }

int Context::event_fd() const { return inbox_of(*this).event_fd(); }

Counters Context::counters() const {
  engine::AtomicCounters sum;
  resources_of(*this)->ledger.add_to(sum);
  return sum.read();
}

std::string Context::metrics() const { return engine::metrics_of(*resources_of(*this)); }

std::uint64_t Context::staging_bytes() const {
  return Internal::get<ContextState>(*this).resources->staging.allocated_bytes();
}

}  // namespace yonder
