// The owner's half of the bench: it does what the initiator asks between the timed transfers.

#include <optional>
#include <thread>

#include "base/socket.hpp"
#include "bench/bench.hpp"
#include "bench/mailbox.hpp"
#include "bench/plain.hpp"
#include "bench/pool.hpp"
#include "bench/protocol.hpp"
#include "bench/sampling.hpp"
#include "cli/interrupt.hpp"
#include "cli/streams.hpp"

namespace yonder::bench {
namespace {

/// Long enough that looking into the inbox disturbs under 1% of the shortest transfers.
constexpr Duration inbox_interval = std::chrono::milliseconds(5);
constexpr int plain_polls_per_look = 1024;

/// One initiator's run.
class Visit {
 public:
  Visit(const Context& context, const Peer& peer)
      : context_(context), peer_(peer), mailbox_(context) {}

  /// Ends by throwing ErrorCode::disconnected.
  void serve() {
    mailbox_.open(peer_);
    mailbox_.send({});
    for (;;) {
      const base::Bytes request = mailbox_.receive(peer_, [this] { idle(); });
      base::Bytes reply;
      try {
        base::Reader arguments(request);
        base::Writer results(reply);
        answer(arguments, results.put<std::uint8_t>(0));
      } catch (const Error& error) {
        reply.clear();
        base::Writer(reply).put(static_cast<std::uint8_t>(error.code())).text(error.what());
      }
      mailbox_.send(reply);
    }
  }

 private:
  void idle() {
    if (!polling_) {
      std::this_thread::sleep_for(inbox_interval);
      return;
    }
    for (int i = 0; i < plain_polls_per_look; ++i) {
      plain_->poll();
    }
  }

  void answer(base::Reader& arguments, base::Writer& results) {
    const auto request = arguments.get<OwnerCommand>();
    switch (request) {
      case OwnerCommand::add_pool:
        add_pool(arguments);
        return;
      case OwnerCommand::expose_slices:
        results.put(expose_slices(arguments).count());
        return;
      case OwnerCommand::register_slices:
        results.put(register_slices(arguments).count());
        return;
      case OwnerCommand::scrub:
      case OwnerCommand::check:
        inspect(request, arguments);
        return;
      case OwnerCommand::staging:
        results.put(context_.staging_bytes());
        return;
      case OwnerCommand::plain_listen:
        listen_plainly(arguments, results);
        return;
      case OwnerCommand::plain_accept:
        accept_plainly(arguments, results);
        return;
      case OwnerCommand::plain_poll:
        polling_ = arguments.flag() && plain_connected_;
        return;
    }
    arguments.require(false, "it asks for something unknown");
  }

  void add_pool(base::Reader& arguments) {
    const Memory memory = Memory::parse(arguments.text());
    const std::string name = pool_name(pools_.size());
    pools_.emplace_back(context_, arguments.get<std::uint64_t>(), memory);
    pool_regions_.push_back(context_.expose(name, pools_.back().buffer(), Access::read_write));
  }

  const Pool& take_pool(base::Reader& arguments) const {
    const auto index = arguments.get<std::uint8_t>();
    arguments.require(index < pools_.size(), "it names no pool");
    return pools_[index];
  }

  static Shape take_shape(base::Reader& arguments, const Pool& pool) {
    const auto shape = arguments.get<Shape>();
    arguments.require(shape.piece > 0 && shape.count > 0 && shape.regions > 0 &&
                          shape.count % shape.regions == 0 &&
                          shape.pieces_per_region() <= shape.pages &&
                          shape.pages <= pool.buffer().size() / shape.piece / shape.regions,
                      "its shape does not fit the pool");
    return shape;
  }

  std::vector<RegionSpec> take_slices(base::Reader& arguments) const {
    const Pool& pool = take_pool(arguments);
    const Shape shape = take_shape(arguments, pool);
    std::vector<RegionSpec> slices;
    for (std::uint64_t i = 0; i < shape.regions; ++i) {
      const std::uint64_t size = shape.region_bytes();
      slices.push_back({slice_name(i), pool.buffer().subspan(i * size, size), Access::read_write});
    }
    return slices;
  }

  Duration expose_slices(base::Reader& arguments) {
    const std::vector<RegionSpec> slices = take_slices(arguments);
    slice_regions_.clear();
    return time_of([&] { slice_regions_ = context_.expose_all(slices); });
  }

  Duration register_slices(base::Reader& arguments) {
    const std::vector<RegionSpec> slices = take_slices(arguments);
    if (plain_connected_ && Memory::of(slices.front().memory.data()) == Memory::host()) {
      return plain_->time_registrations(slices);
    }
    std::vector<Registration> registrations;
    registrations.reserve(slices.size());
    return time_of([&] {
      for (const RegionSpec& slice : slices) {
        registrations.push_back(context_.register_memory(slice.memory));
      }
    });
  }

  void inspect(OwnerCommand request, base::Reader& arguments) const {
    const Pool& pool = take_pool(arguments);
    const Shape shape = take_shape(arguments, pool);
    const std::vector<Placement> placements =
        PageSampler(shape, arguments.get<std::uint64_t>()).draw().placements(Direction::write);
    if (request == OwnerCommand::scrub) {
      pool.scrub(placements, shape.piece);
    } else {
      pool.check(placements, shape.piece);
    }
  }

  void listen_plainly(base::Reader& arguments, base::Writer& results) {
    arguments.require(!plain_, "it asks for a second plain connection");
    const base::Address own = base::Address::resolve(context_.address()).front();
    plain_.emplace(peer_.provider(), own.is_wildcard() ? std::string(arguments.text()) : own.host(),
                   true);
    const PlainInvitation invitation = plain_->listen();
    results.blob(invitation.address).put(invitation.secret);
  }

  void accept_plainly(base::Reader& arguments, base::Writer& results) {
    arguments.require(plain_ && !plain_connected_, "it asks for a plain connection out of turn");
    const RemoteKey key = plain_->accept(take_pool(arguments).buffer());
    plain_connected_ = true;
    results.put(key.base).put(key.key);
  }

  const Context& context_;
  const Peer& peer_;
  Mailbox mailbox_;
  std::vector<Pool> pools_;
  std::vector<Region> pool_regions_;
  std::vector<Region> slice_regions_;
  std::optional<PlainEnd> plain_;
  bool plain_connected_ = false;
  bool polling_ = false;
};

/// A peer that leaves has finished, and one without a mailbox only came to look.
bool is_routine(const Error& error) {
  return error.code() == ErrorCode::disconnected || error.code() == ErrorCode::not_found ||
         error.code() == ErrorCode::region_closed;
}

std::optional<Peer> accept_briefly(const Context& context) {
  try {
    return context.accept(std::chrono::milliseconds(100));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::timed_out) {
      throw;
    }
    return std::nullopt;
  }
}

}  // namespace

void serve(const std::string& listen, bool insecure) {
  cli::treat_interrupt_as_success();
  const Context context({.listen = listen, .insecure = insecure});
  const Buffer marker = context.allocate(1);
  *marker.data() = std::byte{0};
  const Region exposed_marker = context.expose(marker_name, marker, Access::read);
  cli::print("listening on " + context.address() + "\n");

  while (!cli::interrupted()) {
    const std::optional<Peer> peer = accept_briefly(context);
    if (!peer) {
      continue;
    }
    try {
      Visit(context, *peer).serve();
    } catch (const Error& error) {
      if (!is_routine(error)) {
        cli::inform(base::concat("yonder: the run of ", peer->address(), ": ", error.what(), "\n"));
        peer->disconnect();
      }
    }
  }
}

}  // namespace yonder::bench
