#include "fabric/endpoint.hpp"

#include <rdma/fi_cm.h>
#include <sodium.h>

#include <algorithm>
#include <thread>

#include "base/error.hpp"
#include "base/random.hpp"
#include "fabric/hang_up.hpp"
#include "fabric/rma_queue.hpp"

namespace yonder::fabric {
namespace {

constexpr std::size_t max_address_size = 256;
/// A provider reads what a socket has buffered, and a peer leaves shm, in far less time than this.
constexpr Duration closing_patience = std::chrono::milliseconds(250);

/// libfabric takes addresses without a size, so a short one from a peer must not be overrun.
std::array<std::byte, max_address_size + 1> padded(base::ByteView address) {
  std::array<std::byte, max_address_size + 1> result{};
  std::copy_n(address.begin(), std::min(address.size(), max_address_size), result.begin());
  return result;
}

Info with_destination(const fi_info& info, base::ByteView address) {
  auto destination = padded(address);
  fi_info view = info;
  view.dest_addr = destination.data();
  view.dest_addrlen = std::clamp(address.size(), info.src_addrlen, max_address_size);
  return duplicate(&view);
}

}  // namespace

/// As an RmaRequest, it is the probe of a connection for which the provider gives no event.
struct Endpoint::State final : Connector, RmaRequest {
  State(RailState& own_rail, Observer& events) : rail(own_rail), observer(events) {}

  /// Runs `work` on the executor, and then `then` unless the work failed or the endpoint has.
  void set_up(std::function<void()> work, std::function<void()> then) {
    ++rail.setups;
    observer.run_blocking(
        [this, work = std::move(work)] {
          const RailState::Setup setup(rail);
          work();
        },
        [this, then = std::move(then)](const Error* failure) {
          --rail.setups;
          failure != nullptr ? fail(*failure) : attempt(then);
        });
  }

  void attempt(const std::function<void()>& step) {
    try {
      if (!broken) {
        step();
      }
    } catch (const Error& error) {
      fail(error);
    }
  }

  void fail(const Error& error) {
    queue.stop();
    if (!std::exchange(broken, true)) {
      observer.on_endpoint_broken(error);
    }
  }

  /// Whether its name is an address at which it listens for data connections.
  [[nodiscard]] bool listens() const { return addresses || rail.quirks.blocks_in_first_operation; }

  // These run on the executor.
  void open(fi_info& info);
  void insert_peer();
  void break_reads() const;
  void close_objects();

  bool try_accept(Info& request, base::ByteView data) override;
  [[nodiscard]] bool is_named_by(const fid* object) const override { return identity == object; }
  void on_connected() override {
    attempt([this] { count_down(); });
  }
  void on_refused(const Error& error) override { fail(error); }
  void on_complete() override { observer.on_endpoint_usable(); }

  /// The event can come before the call that caused it has returned, and the endpoint needs both.
  void count_down() {
    if (--awaited == 0) {
      come_up();
    }
  }
  void come_up();
  void become_usable();

  RailState& rail;
  Observer& observer;
  RmaQueue queue{rail, [this](const Error& error) { fail(error); }};
  base::Secret cookie{};
  bool dialer = false;
  bool accepted = false;
  int awaited = 2;
  bool up = false;
  bool has_peer = false;
  bool broken = false;
  bool closed = false;
  Contact peer;
  base::Bytes peer_name;
  ImportedKey peer_key;

  // The executor sets these, and the polling thread reads them after the work has ended.
  FidPtr<fid_av> addresses;
  FidPtr<fid_ep> endpoint;
  std::atomic<const fid*> identity = nullptr;
  std::shared_ptr<Registrar> registrar;
  fi_addr_t peer_address = 0;
  Contact own;
  /// Peers read the first of these words, and our own flushing reads land in the second.
  std::array<std::uint64_t, 2> flush_words{};
  std::unique_ptr<Mr> flush_region;
};

void Endpoint::State::open(fi_info& info) {
  endpoint = open_object<fid_ep>("fi_endpoint", [&](fid_ep** out) {
    return fi_endpoint(rail.domain.get(), &info, out, nullptr);
  });
  identity = &endpoint->fid;
  if (rail.events) {
    check(fi_ep_bind(endpoint.get(), &rail.events->fid, 0), "fi_ep_bind");
  } else {
    fi_av_attr attributes{};
    attributes.type = info.domain_attr->av_type;
    attributes.count = 1;
    addresses = open_object<fid_av>("fi_av_open", [&](fid_av** out) {
      return fi_av_open(rail.domain.get(), &attributes, out, nullptr);
    });
    check(fi_ep_bind(endpoint.get(), &addresses->fid, 0), "fi_ep_bind");
  }
  check(fi_ep_bind(endpoint.get(), &rail.completions->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
  check(fi_enable(endpoint.get()), "fi_enable");
  registrar = rail.registrar
                  ? rail.registrar
                  : std::make_shared<Registrar>(*rail.info, rail.domain.get(), endpoint.get());
  flush_region =
      registrar->add({reinterpret_cast<std::byte*>(flush_words.data()), sizeof flush_words},
                     {.destination = true, .remote_read = true});
  own = {listens() ? name_of(endpoint->fid) : base::Bytes(), flush_region->key()};
  if (rail.provider.offer.host_only()) {
    rail.provider_mutex = std::make_unique<InterprocessMutex>(cookie, !dialer);
  }
}

void Endpoint::State::insert_peer() {
  const int count =
      fi_av_insert(addresses.get(), padded(peer.address).data(), 1, &peer_address, 0, nullptr);
  check(count == 0 ? -FI_EINVAL : count, "fi_av_insert");
}

bool Endpoint::State::try_accept(Info& request, base::ByteView data) {
  if (dialer || accepted || data.size() < cookie.size() ||
      sodium_memcmp(data.data(), cookie.data(), cookie.size()) != 0) {
    return false;
  }
  accepted = true;
  set_up(
      [this, info = std::shared_ptr<fi_info>(std::move(request))] {
        open(*info);
        check(fi_accept(endpoint.get(), nullptr, 0), "fi_accept");
      },
      [this] { count_down(); });
  return true;
}

void Endpoint::State::come_up() {
  std::erase(rail.connecting, this);
  up = true;
  observer.on_endpoint_up(own);
  if (has_peer) {
    become_usable();
  }
}

void Endpoint::State::become_usable() {
  peer_key = registrar->import(peer.key);
  queue.open(*endpoint, peer_address,
             {reinterpret_cast<std::byte*>(&flush_words[1]), flush_region->descriptor(),
              peer_key.base(), peer_key.key()});
  // These providers connect at the first operation. A probe takes that cost, not a user's transfer.
  if (dialer && rail.quirks.blocks_in_first_operation) {
    set_up(queue.prepare_probe(*this), [] {});
  } else if (dialer && addresses) {
    queue.probe(*this);
  } else {
    observer.on_endpoint_usable();
  }
}

void Endpoint::State::break_reads() const {
  std::array<std::byte, max_address_size> name{};
  std::size_t length = name.size();
  fi_getname(&endpoint->fid, name.data(), &length);
  const std::string ours = base::Address(name.data(), length).text();
  if (!listens()) {
    length = name.size();
    fi_getpeer(endpoint.get(), name.data(), &length);
  }
  const base::ByteView other = listens() ? base::ByteView(peer_name) : name;
  const std::string theirs = base::Address(other.data(), other.size()).text();
  hang_up([&](const base::Address& own_end, const base::Address& peer_end) {
    // If the two names are listening addresses, either side may have connected.
    return listens() ? own_end.text() == ours || peer_end.text() == theirs
                     : own_end.text() == ours && peer_end.text() == theirs;
  });
  const base::Time deadline = base::after(closing_patience);
  while (queue.has_unfinished() && base::Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

void Endpoint::State::close_objects() {
  if (rail.quirks.needs_hang_up && queue.has_unfinished()) {
    break_reads();
  }
  if (registrar && registrar != rail.registrar) {
    registrar->close();
  }
  const RailState::Setup setup(rail);
  if (rail.provider_mutex && queue.has_unfinished()) {
    // The peer would otherwise go on copying from the sources of writes that have ended here.
    rail.provider_mutex->close(closing_patience);
  }
  endpoint.reset();
  addresses.reset();
  flush_region.reset();
}

Endpoint::Endpoint(Rail& rail, Observer& observer)
    : state_(std::make_unique<State>(*rail.state_, observer)) {}

Endpoint::~Endpoint() {
  if (state_->registrar && state_->registrar != state_->rail.registrar) {
    state_->registrar->retire();
  }
}

void Endpoint::invite() {
  State& self = *state_;
  self.cookie = base::random_secret();
  const auto announce = [&self](base::ByteView address) {
    base::Bytes invitation;
    base::Writer(invitation).blob(address).put(self.cookie);
    self.observer.on_invitation(invitation);
  };
  if (self.rail.events) {
    self.rail.connecting.push_back(&self);
    announce(self.rail.listen());
  } else {
    self.set_up([&self] { self.open(*self.rail.info); },
                [&self, announce] { announce(self.own.address); });
  }
}

void Endpoint::dial(base::ByteView invitation) {
  State& self = *state_;
  base::Reader in(invitation);
  self.peer.address = in.copied_blob();
  self.cookie = in.get<base::Secret>();
  self.dialer = true;
  if (!self.rail.events) {
    return self.set_up(
        [&self] {
          self.open(*self.rail.info);
          self.insert_peer();
        },
        [&self] { self.come_up(); });
  }
  self.rail.connecting.push_back(&self);
  self.set_up(
      [&self] {
        // verbs resolves the route as the endpoint opens.
        self.open(*with_destination(*self.rail.info, self.peer.address));
        check(fi_connect(self.endpoint.get(), padded(self.peer.address).data(), self.cookie.data(),
                         self.cookie.size()),
              "fi_connect");
      },
      [&self] { self.count_down(); });
}

void Endpoint::set_peer(const Contact& peer) {
  State& self = *state_;
  self.peer.key = peer.key;
  self.peer_name = peer.address;
  self.has_peer = true;
  if (self.up) {
    self.attempt([&] { self.become_usable(); });
  } else if (!self.rail.events && !self.dialer) {
    self.peer.address = peer.address;
    self.set_up([&self] { self.insert_peer(); }, [&self] { self.come_up(); });
  }
}

void Endpoint::close() {
  State& self = *state_;
  self.broken = true;
  self.queue.stop();
  std::erase(self.rail.connecting, &self);
  // Its events must be gone before another endpoint can reuse its address.
  self.rail.poll_events();
  ++self.rail.setups;
  self.observer.run_blocking([&self] { self.close_objects(); },
                             [&self](const Error* /*failure*/) {
                               --self.rail.setups;
                               self.rail.poll_events();
                               self.rail.forget(self.queue);
                               self.closed = true;
                             });
}

bool Endpoint::is_closed() const { return state_->closed; }

const std::shared_ptr<Registrar>& Endpoint::registrar() const { return state_->registrar; }

void Endpoint::post(RmaRequest& request) { state_->queue.post(request); }

bool Endpoint::busy() const { return state_->queue.busy(); }

}  // namespace yonder::fabric
