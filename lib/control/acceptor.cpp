#include "control/acceptor.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <list>

#include "base/error.hpp"
#include "control/handshake.hpp"
#include "control/negotiation.hpp"

namespace yonder::control {
namespace {

using namespace std::chrono_literals;

class Acceptor;

/// What a listener shares with its handshakes.
struct Reception {
  std::shared_ptr<Node> node;
  Roster& roster;
  SessionFactory make_session;
  std::list<Acceptor*> unproven;
};

/// The listening side of the handshake. Until the dialer's proof, a connection holds nothing but
/// this object.
class Acceptor final : public base::Task {
 public:
  Acceptor(std::shared_ptr<Reception> reception, base::Fd socket)
      : Task(reception->node->reactor()),
        reception_(std::move(reception)),
        node_(*reception_->node),
        handshake_(node_, Role::acceptor, std::move(socket)),
        deadline_(base::after(node_.settings().timeout)),
        place_(reception_->unproven.insert(reception_->unproven.end(), this)) {}

  void fail(const Error& why) noexcept override {
    // A health probe connects and leaves without a word.
    if (!session_ && has_spoken_) {
      node_.statistics().refused.add(why);
      node_.log(LogLevel::warn, "turned away ",
                base::Address::remote_end(handshake_.channel->socket().get()).text(), ": ",
                why.what());
    }
    leave_unproven();
    retire();
    handshake_.channel->close({why});
    if (session_) {
      report_failure(*session_, offer_.lane, why);
    }
  }

 private:
  enum class Phase : std::uint8_t { fresh, greeted, proven, busy };

  static void report_failure(Session& session, unsigned lane, const Error& why) {
    lane == 0 ? session.close(why) : session.on_lane_failed(lane, why);
  }

  void leave_unproven() {
    if (place_) {
      reception_->unproven.erase(*std::exchange(place_, std::nullopt));
    }
  }

  bool on_readable() override {
    wire::Channel& channel = *handshake_.channel;
    has_spoken_ |= channel.fill(reactor().now()) > 0;
    while (phase_ < Phase::proven) {
      const auto message = channel.next();
      if (!message) {
        break;
      }
      expect(phase_ == Phase::greeted ? wire::Type::offer : wire::Type::hello, *message);
      base::Reader in(message->body);
      phase_ == Phase::greeted ? take_offer(in) : take_hello(in);
    }
    return true;
  }

  base::Activity advance() override {
    if (phase_ < Phase::proven) {
      watch(handshake_.channel->socket(), true, !handshake_.channel->flush());
      return {};
    }
    session_->throw_if_closed();
    if (phase_ == Phase::proven && (offer_.lane == 0 || session_->ready())) {
      // The dialer can be ready, and open further lanes, just before this side is.
      admit();
    }
    return {};
  }

  base::Time on_tick(base::Time now) override {
    if (now >= deadline_) {
      base::fail(ErrorCode::timed_out, "the handshake took too long");
    }
    return deadline_;
  }

  void take_hello(base::Reader& in) {
    handshake_.take_greeting(in);
    handshake_.greet();
    phase_ = Phase::greeted;
  }

  void take_offer(base::Reader& proven) {
    base::Reader in = handshake_.check_proof(proven);
    offer_ = wire::decode<wire::Offer>(in);
    std::shared_ptr<Session> session;
    if (offer_.lane == 0) {
      profile_ = wire::decode<wire::Profile>(in);
      wish_ = wire::decode<wire::RailWish>(in);
      session = reception_->make_session(handshake_.other_end.text());
      reception_->roster.add(session);
      offer_.session = base::random_secret();
      reception_->roster.make_joinable(session, offer_.session);
    } else {
      wanted_ = wire::decode<wire::Added<wire::WantedLane>>(in).value;
      wanted_.index = offer_.lane;
      session = reception_->roster.find_joinable(offer_.session);
      in.require(
          session && offer_.lane < wire::limit::lane_numbers && session->lanes().claim(offer_.lane),
          "it joins an unknown lane");
    }
    session_ = std::move(session);
    session_->add_watcher(shared_from_this());
    leave_unproven();
    unwatch();
    phase_ = Phase::proven;
  }

  void admit() {
    base::require_of_peer(offer_.lane == 0 || session_->lanes().learn(wanted_),
                          "it joins an unknown lane");
    phase_ = Phase::busy;
    offload(
        this, [this] { prepare(); },
        [this](const Error* failure) { failure != nullptr ? fail(*failure) : hand_over(); });
  }

  void prepare() {
    require_spare_descriptors();
    if (offer_.lane != 0) {
      const unsigned number = session_->lanes().rail_of(offer_.lane);
      rail_ = node_.rails().for_lane(session_->terms().group.on_rail(number), number);
      return rail_->listen();
    }
    terms_ = handshake_.propose();
    terms_->secret = offer_.session;
    handshake_.agree(*terms_, profile_);
    const wire::Profile ours = handshake_.profile(*terms_);
    wire::RailPlan plan;
    rail_ =
        choose_provider(node_, handshake_.own_end, {offer_, profile_, wish_}, ours, *terms_, plan);
    new_session_ = wire::encode(
        wire::NewSession{terms_->secret, terms_->provider_fallback_reason, ours}, plan);
    note_shortfalls(node_, handshake_.own_end, *terms_);
  }

  void hand_over() {
    const auto welcome = [handshake = handshake_, provider = rail_->provider().offer.name,
                          new_session = new_session_](const base::Bytes& invitation) {
      handshake.send_proven(wire::Type::welcome, wire::encode(wire::Welcome{provider, invitation},
                                                              wire::Rest{new_session}));
    };
    session_->start_lane({.index = offer_.lane,
                          .terms = std::move(terms_),
                          .channel = handshake_.channel,
                          .rail = std::move(rail_),
                          .invitation = {},
                          .welcome = welcome,
                          .on_failure = [session = session_, lane = offer_.lane](const Error& why) {
                            report_failure(*session, lane, why);
                          }});
    retire();
  }

  const std::shared_ptr<Reception> reception_;
  Node& node_;
  Handshake handshake_;
  const base::Time deadline_;
  std::optional<std::list<Acceptor*>::iterator> place_;
  Phase phase_ = Phase::fresh;
  bool has_spoken_ = false;
  wire::Offer offer_;
  wire::Profile profile_;
  wire::RailWish wish_;
  wire::WantedLane wanted_;
  std::shared_ptr<Session> session_;

  // The executor sets these while the phase is busy.
  std::shared_ptr<Terms> terms_;
  std::shared_ptr<fabric::Rail> rail_;
  base::Bytes new_session_;
};

/// Limits the handshakes in progress, so that unauthenticated connections cannot use up the file
/// descriptors that peers and the application need.
std::size_t most_pending_handshakes() {
  rlimit files{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &files);
  return std::clamp<rlim_t>(files.rlim_cur / 4, 1, wire::limit::pending_handshakes);
}

class Listener final : public base::Task {
 public:
  Listener(std::shared_ptr<Reception> reception, base::Fd socket)
      : Task(reception->node->reactor()),
        reception_(std::move(reception)),
        socket_(std::move(socket)) {}

 private:
  bool on_readable() override {
    try {
      // The burst is bounded, so that earlier connections are read before later ones evict them.
      for (int burst = 0; burst < 32 && accept_next(); ++burst) {
      }
    } catch (...) {
      // The socket stays readable while file descriptors are short, so it is not watched until the
      // next tick.
      const Error shortage = base::current_error();
      reception_->node->log(LogLevel::error, shortage.what());
      if (!reception_->unproven.empty()) {
        reception_->unproven.front()->fail(shortage);
      }
      unwatch();
      reactor().tick_by(reactor().now() + 100ms);
    }
    return true;
  }

  base::Activity advance() override { return {}; }

  base::Time on_tick(base::Time /*now*/) override {
    watch(socket_, true, false);
    return base::Time::max();
  }

  void fail(const Error& /*why*/) noexcept override {
    retire();
    // This frees the port even while a child that has yet to exec holds the socket.
    shutdown(socket_.get(), SHUT_RDWR);
    socket_.reset();
  }

  bool accept_next() {
    base::Fd connection = base::accept_from(socket_);
    if (!connection) {
      return false;
    }
    if (reception_->unproven.size() >= most_unproven_) {
      reception_->unproven.front()->fail(base::error(ErrorCode::limit_exceeded, "more than ",
                                                     most_unproven_, " handshakes are pending"));
    }
    reactor().adopt(std::make_shared<Acceptor>(reception_, std::move(connection)));
    return true;
  }

  const std::shared_ptr<Reception> reception_;
  base::Fd socket_;
  const std::size_t most_unproven_ = most_pending_handshakes();
};

}  // namespace

void start_listening(const std::shared_ptr<Node>& node, Roster& roster, SessionFactory make_session,
                     base::Fd socket) {
  const auto reception =
      std::make_shared<Reception>(Reception{node, roster, std::move(make_session), {}});
  node->reactor().adopt(std::make_shared<Listener>(reception, std::move(socket)));
}

}  // namespace yonder::control
