#include "bench/rig.hpp"

#include <thread>

#include "base/clock.hpp"
#include "base/socket.hpp"

namespace yonder::bench {
namespace {

constexpr Duration reply_poll_interval = std::chrono::microseconds(500);

template <typename... Arguments>
base::Bytes encode(OwnerCommand request, const Arguments&... arguments) {
  base::Bytes message;
  base::Writer writer(message);
  writer.put(request);
  [[maybe_unused]] const auto append = [&]<typename Value>(const Value& value) {
    if constexpr (std::is_same_v<Value, std::string>) {
      writer.text(value);
    } else {
      writer.put(value);
    }
  };
  (append(arguments), ...);
  return message;
}

template <typename Value>
Value decode(const base::Bytes& results) {
  return base::Reader(results).get<Value>();
}

void require_bench_owner(const Peer& peer) {
  try {
    static_cast<void>(peer.open(marker_name));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) {
      throw;
    }
    base::fail(ErrorCode::incompatible_peer, peer.address(),
               " is no bench owner of this version; run 'yonder bench --listen HOST:PORT' there");
  }
}

}  // namespace

Rig::Rig(const std::string& address) : mailbox_(context_), peer_(context_.connect(address)) {
  require_bench_owner(peer_);
  const base::Time deadline = base::after(ContextOptions().timeout);
  mailbox_.receive(peer_, [&] {
    if (base::Clock::now() > deadline) {
      base::fail(ErrorCode::timed_out, "the owner at ", peer_.address(),
                 " is busy; it serves one bench at a time");
    }
    std::this_thread::sleep_for(reply_poll_interval);
  });
  mailbox_.open(peer_);
}

base::Bytes Rig::await_results() {
  const base::Bytes reply =
      mailbox_.receive(peer_, [] { std::this_thread::sleep_for(reply_poll_interval); });
  base::Reader reader(reply);
  if (const auto code = reader.get<std::uint8_t>(); code != 0) {
    base::fail(static_cast<ErrorCode>(code), "at the owner: ", reader.text());
  }
  return {reader.rest().begin(), reader.rest().end()};
}

template <typename... Arguments>
base::Bytes Rig::call(OwnerCommand request, const Arguments&... arguments) {
  mailbox_.send(encode(request, arguments...));
  return await_results();
}

const PoolPair& Rig::add_pools(std::uint64_t size, Memory memory) {
  const auto index = static_cast<std::uint8_t>(pools_.size());
  mailbox_.send(encode(OwnerCommand::add_pool, to_string(memory), size));
  Pool local(context_, size, memory);
  await_results();
  pools_.push_back({index, std::move(local), peer_.open(pool_name(index))});
  return pools_.back();
}

Duration Rig::expose_slices(const PoolPair& pools, const Shape& shape) {
  return Duration(decode<Duration::rep>(call(OwnerCommand::expose_slices, pools.index, shape)));
}

Duration Rig::register_slices(const PoolPair& pools, const Shape& shape) {
  return Duration(decode<Duration::rep>(call(OwnerCommand::register_slices, pools.index, shape)));
}

std::uint64_t Rig::owner_staging_bytes() {
  return decode<std::uint64_t>(call(OwnerCommand::staging));
}

void Rig::check(Direction operation, const PoolPair& pools, const Shape& shape,
                const std::function<void(const PageSelection&)>& move) {
  const std::uint64_t seed = base::random_id();
  PageSampler sampler(shape, seed);
  const PageSelection& selection = sampler.draw();
  if (operation == Direction::write) {
    call(OwnerCommand::scrub, pools.index, shape, seed);
    move(selection);
    call(OwnerCommand::check, pools.index, shape, seed);
    return;
  }
  const std::vector<Placement> placements = selection.placements(operation);
  pools.local.scrub(placements, shape.piece);
  move(selection);
  pools.local.check(placements, shape.piece);
}

void Rig::connect_plainly(const PoolPair& pools) {
  const std::string host = base::Address::resolve(peer_.address()).front().host();
  PlainEnd end(peer_.provider(), host, false);
  const base::Bytes listening = call(OwnerCommand::plain_listen, host);
  base::Reader reader(listening);
  const PlainInvitation invitation{reader.copied_blob(), reader.get<base::Secret>()};

  mailbox_.send(encode(OwnerCommand::plain_accept, pools.index));
  end.connect(invitation, pools.local.buffer());
  const auto [base, key] = decode<std::array<std::uint64_t, 2>>(await_results());
  plain_key_ = {.base = base, .key = key};
  plain_.emplace(std::move(end));
}

void Rig::set_owner_polling(bool polling) {
  call(OwnerCommand::plain_poll, static_cast<std::uint8_t>(polling));
}

void Rig::move_plainly(Direction operation, const PageSelection& selection) {
  plain_->move(operation, selection, plain_key_);
}

}  // namespace yonder::bench
