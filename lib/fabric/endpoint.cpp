#include "fabric/endpoint.hpp"

#include <rdma/fi_cm.h>
#include <sodium.h>

#include <algorithm>
#include <optional>
#include <thread>

#include "base/error.hpp"
#include "base/random.hpp"
#include "fabric/endpoint_core.hpp"
#include "fabric/hang_up.hpp"
#include "fabric/rma_queue.hpp"

namespace yonder::fabric {
namespace {

/// A provider reads what a socket has buffered, and a peer leaves shm, in far less time than this.
constexpr Duration closing_patience = std::chrono::milliseconds(250);

Info with_destination(const fi_info& info, base::ByteView address) {
  auto destination = padded(address);
  fi_info view = info;
  view.dest_addr = destination.data();
  view.dest_addrlen = std::clamp(address.size(), info.src_addrlen, max_address_size);
  return duplicate(&view);
}

}  // namespace

/// The connections that use one core. Only the polling thread uses it, apart from the core.
struct EndpointGroup {
  enum class Phase : std::uint8_t { current, replaced, closing, closed };

  explicit EndpointGroup(RailState& rail) : core(rail) {}

  EndpointCore core;
  std::vector<Endpoint::State*> members;
  /// How many of the members can post, and have neither left nor given up draining.
  std::size_t draining = 0;
  Phase phase = Phase::current;
};

/// As an RmaRequest, it is the probe of a connection for which the provider gives no event.
struct Endpoint::State final : Connector, RmaRequest {
  using Phase = EndpointGroup::Phase;

  State(RailState& own_rail, Observer& events, const Options& chosen)
      : rail(own_rail),
        observer(events),
        options(chosen),
        is_shared(chosen.may_share && !rail.events && !rail.provider.offer.host_only()),
        group(is_shared && rail.shared ? rail.shared : std::make_shared<EndpointGroup>(rail)),
        core(group->core) {
    flushes = true;
    group->members.push_back(this);
    if (is_shared) {
      rail.shared = group;
    }
  }

  /// Runs `work` on the executor, after the earlier work on the core.
  void run_blocking(std::function<void()> work, std::function<void(const Error*)> then) {
    ++rail.setups;
    observer.run_blocking(&core, std::move(work),
                          [this, then = std::move(then)](const Error* failure) {
                            --rail.setups;
                            then(failure);
                          });
  }

  /// Runs `work` on the executor, and then `then` unless the work failed or the endpoint has.
  void set_up(std::function<void()> work, std::function<void()> then) {
    ++setups;
    run_blocking(
        [this, work = std::move(work)] {
          const RailState::Setup setup(rail);
          work();
        },
        [this, then = std::move(then)](const Error* failure) {
          --setups;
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

  // These run on the executor.
  void open(const fi_info& info);
  void insert_peer();
  void break_reads() const;
  void close_objects(const std::vector<State*>& members);

  bool try_accept(fid_pep& listener, Info& request, base::ByteView data) override;
  [[nodiscard]] bool is_named_by(const fid* object) const override {
    return core.identity == object;
  }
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
  /// Stops counting as a member that the core has to stay open for.
  void stop_draining();

  RailState& rail;
  Observer& observer;
  const Options options;
  const bool is_shared;
  const std::shared_ptr<EndpointGroup> group;
  EndpointCore& core;
  RmaQueue queue{rail, is_shared, [this](const Error& error) { fail(error); }};
  base::Secret cookie{};
  bool dialer = false;
  bool accepted = false;
  int awaited = 2;
  unsigned setups = 0;
  bool up = false;
  bool has_peer = false;
  bool broken = false;
  bool is_counted = false;  ///< It is among the group's `draining`.
  bool is_parting = false;  ///< It has left, or waits for the core to close.
  bool is_leaving = false;
  bool has_left = false;
  Contact peer;
  base::Bytes peer_name;
  ImportedKey peer_key;

  // The executor sets these, and the polling thread reads them after the work has ended.
  fi_addr_t peer_address = 0;
  bool is_inserted = false;
};

void Endpoint::State::open(const fi_info& info) {
  core.open(info);
  if (rail.provider.offer.host_only()) {
    rail.provider_mutex = std::make_unique<InterprocessMutex>(cookie, !dialer);
  }
}

void Endpoint::State::insert_peer() {
  peer_address = core.insert(peer.address);
  is_inserted = true;
}

bool Endpoint::State::try_accept(fid_pep& listener, Info& request, base::ByteView data) {
  if (dialer || accepted || data.size() < cookie.size() ||
      sodium_memcmp(data.data(), cookie.data(), cookie.size()) != 0) {
    return false;
  }
  accepted = true;
  request->tx_attr->size = rail.info->tx_attr->size;
  set_up(
      [this, &listener, info = std::shared_ptr<fi_info>(std::move(request))] {
        try {
          open(*info);
        } catch (const Error&) {
          // verbs takes the later events of a request that has no endpoint for an endpoint's.
          if (!core.endpoint && rail.provider.offer.is_rdma) {
            fi_reject(&listener, info->handle, nullptr, 0);
          }
          throw;
        }
        check(fi_accept(core.endpoint.get(), nullptr, 0), "fi_accept");
      },
      [this] { count_down(); });
  return true;
}

void Endpoint::State::come_up() {
  std::erase(rail.connecting, this);
  up = true;
  observer.on_endpoint_up({core.name, core.flush_key});
  if (has_peer) {
    become_usable();
  }
}

void Endpoint::State::become_usable() {
  if (group->phase != Phase::current) {
    return;
  }
  peer_key = core.registrar->import(peer.key);
  queue.open(*core.endpoint, peer_address, core.flush_from(peer_key));
  is_counted = true;
  ++group->draining;
  // These providers connect at the first operation. A probe takes that cost, not a user's transfer.
  if (dialer && rail.quirks.blocks_in_first_operation) {
    set_up(queue.prepare_probe(*this), [] {});
  } else if (!rail.events && (dialer || options.both_probe)) {
    queue.post(*this);
  } else {
    observer.on_endpoint_usable();
  }
}

void Endpoint::State::stop_draining() {
  group->draining -= std::exchange(is_counted, false) ? 1 : 0;
}

void Endpoint::State::break_reads() const {
  std::array<std::byte, max_address_size> name{};
  std::size_t length = name.size();
  fi_getname(&core.endpoint->fid, name.data(), &length);
  const std::string ours = base::Address(name.data(), length).text();
  if (!core.listens()) {
    length = name.size();
    fi_getpeer(core.endpoint.get(), name.data(), &length);
  }
  const base::ByteView other = core.listens() ? base::ByteView(peer_name) : name;
  const std::string theirs = base::Address(other.data(), other.size()).text();
  hang_up([&](const base::Address& own_end, const base::Address& peer_end) {
    // If the two names are listening addresses, either side may have connected.
    return core.listens() ? own_end.text() == ours || peer_end.text() == theirs
                          : own_end.text() == ours && peer_end.text() == theirs;
  });
}

void Endpoint::State::close_objects(const std::vector<State*>& members) {
  const auto has_unfinished = [](const State* member) { return member->queue.has_unfinished(); };
  if (rail.quirks.needs_hang_up) {
    for (const State* member : members) {
      if (has_unfinished(member)) {
        member->break_reads();
      }
    }
    const base::Time deadline = base::after(closing_patience);
    while (std::ranges::any_of(members, has_unfinished) && base::Clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }
  core.close_regions();
  const RailState::Setup setup(rail);
  if (rail.provider_mutex && queue.has_unfinished()) {
    // The peer would otherwise go on copying from the sources of writes that have ended here.
    rail.provider_mutex->close(closing_patience);
  }
  std::optional<base::Gate::Closed> pause;
  if (rail.quirks.closing_pauses_events) {
    pause.emplace(rail.event_gate);
  }
  core.close();
}

Endpoint::Endpoint(Rail& rail, Observer& observer, const Options& options)
    : state_(std::make_unique<State>(*rail.state_, observer, options)) {}

Endpoint::~Endpoint() { std::erase(state_->group->members, state_.get()); }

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
                [&self, announce] { announce(self.core.name); });
  }
}

void Endpoint::dial(base::ByteView invitation, const base::Address* host) {
  State& self = *state_;
  base::Reader in(invitation);
  self.peer.address = in.copied_blob();
  self.cookie = in.get<base::Secret>();
  self.dialer = true;
  if (host != nullptr && self.rail.events) {
    const base::Address reachable = host->with_port(dialed_address().port());
    const auto* bytes = reinterpret_cast<const std::byte*>(reachable.data());
    self.peer.address.assign(bytes, bytes + reachable.size());
  }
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
        check(fi_connect(self.core.endpoint.get(), padded(self.peer.address).data(),
                         self.cookie.data(), self.cookie.size()),
              "fi_connect");
      },
      [&self] { self.count_down(); });
}

base::Address Endpoint::dialed_address() const {
  const State& self = *state_;
  return self.dialer && !self.rail.provider.source.host().empty()
             ? base::Address(self.peer.address.data(), self.peer.address.size())
             : base::Address();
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
  if (!self.is_shared) {
    replace();
    is_closed();
  } else if (!self.up) {
    // The peer has no key of ours yet, so neither side has posted anything.
    leave();
  }
}

bool Endpoint::drain() {
  State& self = *state_;
  if (self.group->phase == State::Phase::closed) {
    return !self.queue.may_still_write();
  }
  return self.is_leaving || (self.is_shared && !self.is_parting && self.queue.drain());
}

void Endpoint::leave() {
  State& self = *state_;
  if (std::exchange(self.is_parting, true)) {
    return;
  }
  self.is_leaving = true;
  self.stop_draining();
  std::erase(self.group->members, &self);
  self.run_blocking(
      [&self] {
        if (self.is_inserted) {
          const RailState::Setup setup(self.rail);
          self.core.remove(self.peer.address);
        }
      },
      [&self](const Error* /*failure*/) {
        self.rail.forget(self.queue);
        self.has_left = true;
      });
}

void Endpoint::replace() {
  State& self = *state_;
  if (std::exchange(self.is_parting, true)) {
    return;
  }
  self.stop_draining();
  if (self.group->phase != State::Phase::current) {
    return;
  }
  self.group->phase = State::Phase::replaced;
  if (self.is_shared) {
    self.rail.shared.reset();
    for (State* member : self.group->members) {
      member->observer.on_endpoint_replaced();
    }
  }
}

bool Endpoint::is_closed() {
  State& self = *state_;
  EndpointGroup& group = *self.group;
  if (self.is_leaving) {
    return self.has_left;
  }
  if (self.is_parting && group.phase == State::Phase::replaced && group.draining == 0) {
    group.phase = State::Phase::closing;
    // Its events must be gone before another endpoint can reuse its address.
    self.rail.poll_events();
    std::vector<State*> posters = group.members;
    std::erase_if(posters, [](const State* member) { return !member->queue.is_open(); });
    self.run_blocking([&self, posters] { self.close_objects(posters); },
                      [&self, posters](const Error* /*failure*/) {
                        self.rail.poll_events();
                        for (const State* member : posters) {
                          self.rail.forget(member->queue);
                        }
                        self.group->phase = State::Phase::closed;
                      });
  }
  return group.phase == State::Phase::closed && self.setups == 0;
}

bool Endpoint::is_shared() const { return state_->is_shared; }

bool Endpoint::is_up() const { return state_->up; }

bool Endpoint::is_replaced() const { return state_->group->phase != State::Phase::current; }

bool Endpoint::is_setting_up() const { return state_->setups > 0; }

const std::shared_ptr<Registrar>& Endpoint::registrar() const { return state_->core.registrar; }

void Endpoint::post(RmaRequest& request) { state_->queue.post(request); }

bool Endpoint::busy() const { return state_->queue.busy(); }

std::uint64_t Endpoint::completions() const { return state_->queue.completions(); }

}  // namespace yonder::fabric
