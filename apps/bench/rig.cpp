#include "bench/rig.hpp"

#include <thread>

#include "base/clock.hpp"
#include "base/socket.hpp"

namespace yonder::bench {
namespace {

constexpr Duration inbox_interval = std::chrono::microseconds(500);

template <typename... Arguments>
base::Bytes encode(Request request, const Arguments&... arguments) {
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
    std::this_thread::sleep_for(inbox_interval);
  });
  mailbox_.open(peer_);
}

base::Bytes Rig::await_results() {
  const base::Bytes reply =
      mailbox_.receive(peer_, [] { std::this_thread::sleep_for(inbox_interval); });
  base::Reader reader(reply);
  if (const auto code = reader.get<std::uint8_t>(); code != 0) {
    base::fail(static_cast<ErrorCode>(code), "at the owner: ", reader.text());
  }
  return {reader.rest().begin(), reader.rest().end()};
}

template <typename... Arguments>
base::Bytes Rig::call(Request request, const Arguments&... arguments) {
  mailbox_.send(encode(request, arguments...));
  return await_results();
}

const PoolPair& Rig::add_pools(std::uint64_t size, Memory memory) {
  const auto index = static_cast<std::uint8_t>(pools_.size());
  mailbox_.send(encode(Request::add_pool, to_string(memory), size));
  Pool local(context_, size, memory);
  await_results();
  pools_.push_back({index, std::move(local), peer_.open(pool_name(index))});
  return pools_.back();
}

Duration Rig::expose_slices(const PoolPair& pools, const Shape& shape) {
  return Duration(decode<Duration::rep>(call(Request::expose_slices, pools.index, shape)));
}

Duration Rig::register_slices(const PoolPair& pools, const Shape& shape) {
  return Duration(decode<Duration::rep>(call(Request::register_slices, pools.index, shape)));
}

std::uint64_t Rig::owner_staging_bytes() { return decode<std::uint64_t>(call(Request::staging)); }

void Rig::check(Operation operation, const PoolPair& pools, const Shape& shape,
                const std::function<void(const Plan&)>& move) {
  const std::uint64_t seed = base::random_id();
  Dealer dealer(shape, seed);
  const Plan& plan = dealer.deal();
  if (operation == Operation::write) {
    call(Request::scrub, pools.index, shape, seed);
    move(plan);
    call(Request::check, pools.index, shape, seed);
    return;
  }
  const std::vector<Placement> placements = plan.placements(operation);
  pools.local.scrub(placements, shape.piece);
  move(plan);
  pools.local.check(placements, shape.piece);
}

void Rig::connect_plainly(const PoolPair& pools) {
  const std::string host = base::Address::resolve(peer_.address()).front().host();
  PlainEnd end(peer_.provider(), host, false);
  const base::Bytes listening = call(Request::plain_listen, host);
  base::Reader reader(listening);
  const PlainInvitation invitation{reader.copied_blob(), reader.get<base::Secret>()};

  mailbox_.send(encode(Request::plain_accept, pools.index));
  end.connect(invitation, pools.local.buffer());
  const auto [base, key] = decode<std::array<std::uint64_t, 2>>(await_results());
  plain_key_ = {.base = base, .key = key};
  plain_.emplace(std::move(end));
}

void Rig::set_owner_polling(bool polling) {
  call(Request::plain_poll, static_cast<std::uint8_t>(polling));
}

void Rig::move_plainly(Operation operation, const Plan& plan) {
  plain_->move(operation, plan, plain_key_);
}

}  // namespace yonder::bench
