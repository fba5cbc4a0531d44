#include "yonder/context.hpp"

#include "api/internal.hpp"
#include "api/region_state.hpp"
#include "peer/checks.hpp"
#include "peer/session.hpp"
#include "transfer/engine.hpp"
#include "transfer/registered_block.hpp"

namespace yonder {
namespace {

class ContextState {
 public:
  explicit ContextState(const ContextOptions& options) {
    peer::Settings settings(options);
    engine = std::make_shared<transfer::Engine>(settings);
    node = std::make_shared<peer::Node>(std::move(settings), options.provider, engine);
  }
  ContextState(const ContextState&) = delete;
  ContextState& operator=(const ContextState&) = delete;

  ~ContextState() {
    if (node->inherited()) {
      // In a forked child the node's threads do not exist, and its connections belong to the
      // parent.
      // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new)
      static auto* const abandoned = new std::vector<std::shared_ptr<peer::Node>>;
      abandoned->push_back(std::move(node));
      return;
    }
    node->shut_down();
    engine->shut_down();
  }

  std::shared_ptr<transfer::Engine> engine;
  std::shared_ptr<peer::Node> node;
};

const std::shared_ptr<peer::Node>& node_of(const Context& context) {
  const std::shared_ptr<peer::Node>& node = Internal::get<ContextState>(context).node;
  node->require_own_process();
  return node;
}

transfer::Inbox& inbox_of(const Context& context) {
  node_of(context);
  return Internal::get<ContextState>(context).engine->inbox();
}

Notification notification_of(transfer::Inbox::QueuedNotification notification) {
  return {Internal::make<Peer>(std::move(notification.sender)), std::move(notification.message)};
}

std::shared_ptr<transfer::RegisteredBlock> registered(
    peer::Node& node, std::shared_ptr<transfer::RegisteredBlock> block) {
  for (const auto& registrar : node.registrars()) {
    block->prepare(*registrar);
  }
  return block;
}

std::shared_ptr<peer::ExposedRegion> make_exposure(const peer::Node& node, const RegionSpec& spec,
                                                   fabric::Registrar* registrar) {
  peer::require_short_name(spec.name);
  if (spec.metadata.size() > peer::limit::metadata_bytes) {
    base::fail(ErrorCode::limit_exceeded, "a region's metadata has at most ",
               peer::limit::metadata_bytes, " bytes, not ", spec.metadata.size());
  }
  if (spec.access < Access::read || spec.access > Access::read_write) {
    base::fail(ErrorCode::invalid_argument, "access must be read, write or read_write");
  }
  transfer::LocalBuffer local_buffer = transfer::LocalBuffer::of(spec.memory);
  const fabric::Range range{static_cast<std::byte*>(spec.memory.data()), spec.memory.size(),
                            local_buffer.range.device};
  if (!local_buffer.block) {
    transfer::require_mapped(range);
  } else if (!local_buffer.block->owns_memory()) {
    local_buffer.block.reset();
  }
  auto exposure =
      std::make_shared<peer::ExposedRegion>(Descriptor{.name = spec.name,
                                                       .size = range.size,
                                                       .access = spec.access,
                                                       .memory = transfer::memory_of(range.device),
                                                       .owner = node.identity(),
                                                       .id = base::random_id(),
                                                       .metadata = spec.metadata},
                                            range, std::move(local_buffer.block));
  if (registrar != nullptr && range.size > 0) {
    if (const fabric::Mr* region = exposure->mr_cache.with(*registrar).region) {
      exposure->descriptor.keys.push_back(region->key());
    }
  }
  return exposure;
}

}  // namespace

std::string_view version() noexcept { return YONDER_VERSION; }

Context::Context(const ContextOptions& options) {
  auto running = std::make_shared<ContextState>(options);
  if (!options.listen.empty()) {
    running->node->listen(options.listen);
  }
  state_ = std::move(running);
}

Context& Context::operator=(Context&& other) noexcept = default;

Context::~Context() = default;

const std::string& Context::address() const {
  return Internal::get<ContextState>(*this).node->address();
}

Buffer Context::allocate(std::uint64_t size, Memory memory) const {
  return Internal::make<Buffer>(
      registered(*node_of(*this), transfer::RegisteredBlock::allocate(size, memory)));
}

Registration Context::register_memory(Span memory) const {
  return Internal::make<Registration>(
      registered(*node_of(*this), transfer::RegisteredBlock::adopt(memory)));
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
  const std::shared_ptr<peer::Node>& node = node_of(*this);
  const auto registrars = node->registrars();
  std::vector<peer::Catalog::Entry> exposures;
  exposures.reserve(regions.size());
  for (const RegionSpec& spec : regions) {
    exposures.push_back(
        make_exposure(*node, spec, registrars.empty() ? nullptr : registrars.front().get()));
  }
  std::vector<Region> handles;
  handles.reserve(regions.size());
  for (const auto& exposure : exposures) {
    handles.push_back(Internal::make<Region>(std::make_shared<RegionState>(node, exposure)));
  }
  node->catalog().add(exposures);
  return handles;
}

Peer Context::connect(std::string_view address, std::optional<Duration> timeout) const {
  peer::Node& node = *node_of(*this);
  std::shared_ptr<peer::Session> session =
      node.connect(address, timeout.value_or(node.settings().timeout));
  // The application's references are counted apart from the library's. When the last of the
  // application's is gone, the connection closes.
  peer::Session* const raw = session.get();
  return Internal::make<Peer>(
      std::shared_ptr<peer::Session>(raw, [session = std::move(session)](peer::Session*) mutable {
        if (!session->node().inherited()) {
          session->close(Error(ErrorCode::disconnected, "the application closed the connection"));
        }
        session.reset();
      }));
}

Peer Context::accept(std::optional<Duration> timeout) const {
  peer::Node& node = *node_of(*this);
  return Internal::make<Peer>(node.accept(timeout.value_or(node.settings().timeout)));
}

std::optional<Notification> Context::receive(Duration patience) const {
  auto notification = inbox_of(*this).receive(base::after(patience));
  return notification ? std::optional(notification_of(std::move(*notification))) : std::nullopt;
}

void Context::on_notification(std::function<void(Notification)> callback) const {
  if (!callback) {
    base::fail(ErrorCode::invalid_argument, "the callback for notifications is empty");
  }
  inbox_of(*this).forward_to(
      [callback = std::move(callback)](transfer::Inbox::QueuedNotification notification) {
        callback(notification_of(std::move(notification)));
      });
}

std::optional<std::uint64_t> Context::take_ended() const { return inbox_of(*this).take_ended(); }

int Context::event_fd() const { return inbox_of(*this).event_fd(); }

Counters Context::counters() const {
  return Internal::get<ContextState>(*this).engine->counters().read();
}

std::uint64_t Context::staging_bytes() const {
  return Internal::get<ContextState>(*this).engine->staging_bytes();
}

}  // namespace yonder
