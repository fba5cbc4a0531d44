#include "yonder/context.hpp"

#include "api/exposed.hpp"
#include "api/internal.hpp"
#include "peer/checks.hpp"
#include "peer/session.hpp"
#include "transfer/block.hpp"
#include "transfer/engine.hpp"

namespace yonder {
namespace {

class Running {
 public:
  explicit Running(const ContextOptions& options) {
    peer::Settings settings(options);
    engine = std::make_shared<transfer::Engine>(settings);
    node = std::make_shared<peer::Node>(std::move(settings), options.provider, engine);
  }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;

  ~Running() {
    if (node->inherited()) {
      // Its threads do not exist here, and its connections are the parent's.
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
  const std::shared_ptr<peer::Node>& node = Internal::get<Running>(context).node;
  node->require_own_process();
  return node;
}

transfer::Inbox& inbox_of(const Context& context) {
  node_of(context);
  return Internal::get<Running>(context).engine->inbox();
}

Notification notification_of(transfer::Inbox::Letter letter) {
  return {Internal::make<Peer>(std::move(letter.sender)), std::move(letter.message)};
}

std::shared_ptr<transfer::Block> registered(peer::Node& node,
                                            std::shared_ptr<transfer::Block> block) {
  for (const auto& registrar : node.registrars()) {
    block->prepare(*registrar);
  }
  return block;
}

std::shared_ptr<peer::Exposure> make_exposure(const peer::Node& node, const RegionSpec& spec,
                                              fabric::Registrar* registrar) {
  peer::require_short_name(spec.name);
  if (spec.metadata.size() > peer::limit::metadata_bytes) {
    base::fail(ErrorCode::limit_exceeded, "a region's metadata has at most ",
               peer::limit::metadata_bytes, " bytes, not ", spec.metadata.size());
  }
  if (spec.access < Access::read || spec.access > Access::read_write) {
    base::fail(ErrorCode::invalid_argument, "access must be read, write or read_write");
  }
  transfer::Place place = transfer::Place::of(spec.memory);
  const fabric::Range range{static_cast<std::byte*>(spec.memory.data()), spec.memory.size(),
                            place.range.device};
  if (!place.block) {
    transfer::require_mapped(range);
  } else if (!place.block->owns_memory()) {
    place.block.reset();
  }
  auto exposure =
      std::make_shared<peer::Exposure>(Descriptor{.name = spec.name,
                                                  .size = range.size,
                                                  .access = spec.access,
                                                  .memory = transfer::memory_of(range.device),
                                                  .owner = node.identity(),
                                                  .id = base::random_id(),
                                                  .metadata = spec.metadata},
                                       range, std::move(place.block));
  if (registrar != nullptr && range.size > 0) {
    if (const fabric::Registered* region = exposure->registrations.with(*registrar).region) {
      exposure->descriptor.keys.push_back(region->key());
    }
  }
  return exposure;
}

}  // namespace

std::string_view version() noexcept { return YONDER_VERSION; }

Context::Context(const ContextOptions& options) {
  auto running = std::make_shared<Running>(options);
  if (!options.listen.empty()) {
    running->node->listen(options.listen);
  }
  state_ = std::move(running);
}

Context& Context::operator=(Context&& other) noexcept = default;

Context::~Context() = default;

const std::string& Context::address() const {
  return Internal::get<Running>(*this).node->address();
}

Buffer Context::allocate(std::uint64_t size, Memory memory) const {
  return Internal::make<Buffer>(
      registered(*node_of(*this), transfer::Block::allocate(size, memory)));
}

Registration Context::register_memory(Span memory) const {
  return Internal::make<Registration>(registered(*node_of(*this), transfer::Block::adopt(memory)));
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
    handles.push_back(Internal::make<Region>(std::make_shared<Exposed>(node, exposure)));
  }
  node->catalog().add(exposures);
  return handles;
}

Peer Context::connect(std::string_view address, std::optional<Duration> timeout) const {
  peer::Node& node = *node_of(*this);
  std::shared_ptr<peer::Session> session =
      node.connect(address, timeout.value_or(node.settings().timeout));
  // The application's references are counted apart from the library's, and the last one hangs up.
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
  auto letter = inbox_of(*this).receive(base::after(patience));
  return letter ? std::optional(notification_of(std::move(*letter))) : std::nullopt;
}

void Context::on_notification(std::function<void(Notification)> callback) const {
  if (!callback) {
    base::fail(ErrorCode::invalid_argument, "the callback for notifications is empty");
  }
  inbox_of(*this).forward_to([callback = std::move(callback)](transfer::Inbox::Letter letter) {
    callback(notification_of(std::move(letter)));
  });
}

std::optional<std::uint64_t> Context::take_ended() const { return inbox_of(*this).take_ended(); }

int Context::event_fd() const { return inbox_of(*this).event_fd(); }

Counters Context::counters() const { return Internal::get<Running>(*this).engine->tally().read(); }

std::uint64_t Context::staging_bytes() const {
  return Internal::get<Running>(*this).engine->staging_bytes();
}

}  // namespace yonder
