#include "control/dialer.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "control/handshake.hpp"

namespace yonder::control {
namespace {

/// Opens one lane. For the first lane it stays until the session is ready, so that it can try the
/// next provider if the chosen one fails to connect.
class Dialer final : public base::Task {
 public:
  Dialer(std::shared_ptr<Session> session, unsigned index, base::Time started, Duration timeout)
      : Task(session->node().reactor()),
        session_(std::move(session)),
        node_(session_->node()),
        index_(index),
        timeout_(timeout),
        deadline_(base::after(started, timeout)) {}

 private:
  enum class Phase : std::uint8_t { starting, busy, connecting, greeted, offered, handed_over };

  [[nodiscard]] bool is_first() const { return index_ == 0; }

  base::Activity advance() override {
    if (session_->closed()) {
      throw Error(session_->cause());
    }
    if (phase_ == Phase::handed_over && (!is_first() || session_->ready())) {
      retire();
    } else if (phase_ == Phase::starting) {
      resolve();
    } else if (phase_ == Phase::connecting) {
      check_connection();
    }
    if (phase_ == Phase::greeted || phase_ == Phase::offered) {
      watch(handshake_->channel->socket(), true, !handshake_->channel->flush());
    }
    return {};
  }

  base::Time on_tick(base::Time now) override {
    if (now < deadline_ || (phase_ == Phase::handed_over && session_->ready())) {
      return deadline_;
    }
    if (is_first() && !handshake_) {
      give_up(connect_failure_.value_or(base::connect_error(session_->address(), ETIMEDOUT)));
      return base::Time::max();
    }
    base::fail(ErrorCode::timed_out, "no answer within ", base::in_seconds(timeout_),
               "; it is frozen, or not a Yonder owner");
  }

  void fail(const Error& why) noexcept override {
    retire();
    if (handshake_ && phase_ != Phase::handed_over) {
      handshake_->channel->close({why});
    }
    if (!is_first()) {
      session_->on_lane_failed(index_, why);
    } else {
      session_->close(provider_failure_.value_or(why));
    }
  }

  /// Fails with an error that names the address already.
  void give_up(const Error& why) {
    if (is_first()) {
      session_->close_as(why, why);
    }
    fail(why);
  }

  /// Runs `work` on the executor, and then `then`.
  void blocking(std::function<void()> work, std::function<void()> then) {
    unwatch();
    phase_ = Phase::busy;
    offload(this, std::move(work), [this, then = std::move(then)](const Error* failure) {
      if (failure == nullptr) {
        then();
      } else {
        handshake_ ? on_lane_failed(*failure) : give_up(*failure);
      }
    });
  }

  void resolve() {
    if (!is_first()) {
      addresses_ = {session_->terms().address};
      return connect_next();
    }
    blocking([this] { addresses_ = base::Address::resolve(session_->address()); },
             [this] { connect_next(); });
  }

  void connect_next() {
    unwatch();
    for (; next_address_ < addresses_.size(); ++next_address_) {
      try {
        socket_ = base::start_connecting(addresses_[next_address_], session_->address());
        watch(socket_, false, true);
        phase_ = Phase::connecting;
        return;
      } catch (const Error& failure) {
        connect_failure_ = connect_failure_.value_or(failure);
      }
    }
    give_up(*connect_failure_);
  }

  void check_connection() {
    try {
      if (!base::has_connected(socket_, session_->address())) {
        return;
      }
    } catch (const Error& failure) {
      connect_failure_ = connect_failure_.value_or(failure);
      ++next_address_;
      return connect_next();
    }
    handshake_.emplace(node_, Role::dialer, std::move(socket_));
    handshake_->greet();
    phase_ = Phase::greeted;
  }

  // Each side sends one message and waits, so there is never a second one to read.
  bool on_readable() override {
    wire::Channel& channel = *handshake_->channel;
    channel.fill(reactor().now());
    if (const auto message = channel.next()) {
      expect(phase_ == Phase::offered ? wire::Type::welcome : wire::Type::challenge, *message);
      base::Reader in(message->body);
      phase_ == Phase::offered ? take_welcome(in) : take_challenge(in);
    }
    return true;
  }

  void take_challenge(base::Reader& in) {
    handshake_->take_greeting(in);
    blocking([this] { make_offer(); },
             [this] {
               handshake_->send_proven(wire::Type::offer, offer_);
               phase_ = Phase::offered;
             });
  }

  void make_offer() {
    require_spare_descriptors();
    candidates_ = node_.candidates(handshake_->own_end, index_);
    std::erase_if(candidates_, [&](const fabric::Provider& provider) {
      const std::string& name = provider.offer.name;
      return is_first() ? std::ranges::count(avoided_, name) > 0
                        : name != session_->terms().provider;
    });
    wire::Offer offer{.lane = static_cast<std::uint8_t>(index_),
                      .session = is_first() ? base::Secret() : session_->terms().secret,
                      .restriction = node_.providers().restriction()};
    for (const fabric::Provider& provider : candidates_) {
      offer.providers.push_back(to_wire(provider.offer));
    }
    terms_ = is_first() ? handshake_->propose() : nullptr;
    offer_ = is_first() ? wire::encode(offer, handshake_->profile(*terms_)) : wire::encode(offer);
  }

  void take_welcome(base::Reader& proven) {
    base::Reader in = handshake_->check_proof(proven);
    const auto welcome = wire::decode<wire::Welcome>(in);
    const auto chosen = std::ranges::find(candidates_, welcome.provider,
                                          [](const auto& entry) { return entry.offer.name; });
    in.require(chosen != candidates_.end(), "it chose a provider that was not offered");
    const auto given = is_first() ? wire::decode<wire::NewSession>(in) : wire::NewSession();
    provider_ = welcome.provider;
    blocking(
        [this, chosen, given] {
          if (is_first()) {
            take_terms(given);
          }
          rail_ = node_.rails().for_lane(*chosen, index_);
        },
        [this, welcome] { hand_over(welcome.invitation); });
  }

  void take_terms(const wire::NewSession& given) {
    terms_->provider = provider_;
    terms_->secret = given.secret;
    terms_->provider_fallback_reason =
        wire::located("at the peer, ", given.provider_fallback_reason);
    if (!terms_->provider_fallback_reason && provider_failure_) {
      terms_->provider_fallback_reason =
          base::reason(avoided_.front(), " failed: ", provider_failure_->what());
    }
    handshake_->agree(*terms_, given.profile);
  }

  void hand_over(const base::Bytes& invitation) {
    const auto self = std::static_pointer_cast<Dialer>(shared_from_this());
    session_->start_lane({.index = index_,
                          .terms = std::move(terms_),
                          .channel = handshake_->channel,
                          .rail = std::move(rail_),
                          .invitation = invitation,
                          .welcome = nullptr,
                          .on_failure = [self](const Error& why) {
                            self->reactor().post([self, why] { self->on_lane_failed(why); });
                          }});
    phase_ = Phase::handed_over;
  }

  void on_lane_failed(const Error& why) noexcept {
    if (!is_first() || provider_.empty() || why.code() != ErrorCode::fabric_failure ||
        session_->closed()) {
      return fail(why);
    }
    // Both sides have this provider, but it failed to connect them, so the next one is tried.
    if (phase_ != Phase::handed_over) {
      handshake_->channel->close({why});
    }
    avoided_.push_back(std::exchange(provider_, ""));
    provider_failure_ = provider_failure_.value_or(why);
    handshake_.reset();
    connect_next();
  }

  const std::shared_ptr<Session> session_;
  Node& node_;
  const unsigned index_;
  const Duration timeout_;
  const base::Time deadline_;
  Phase phase_ = Phase::starting;
  std::size_t next_address_ = 0;
  base::Fd socket_;
  std::optional<Error> connect_failure_;
  std::optional<Handshake> handshake_;
  std::string provider_;
  std::vector<std::string> avoided_;
  std::optional<Error> provider_failure_;

  // The executor sets these while the phase is busy.
  std::vector<base::Address> addresses_;
  std::vector<fabric::Provider> candidates_;
  base::Bytes offer_;
  std::shared_ptr<Terms> terms_;
  std::shared_ptr<fabric::Rail> rail_;
};

void start_dialer(const std::shared_ptr<Session>& session, unsigned index, base::Time started,
                  Duration timeout) {
  const auto dialer = std::make_shared<Dialer>(session, index, started, timeout);
  session->add_watcher(dialer);
  session->node().reactor().adopt(dialer);
}

}  // namespace

void dial_session(const std::shared_ptr<Session>& session, base::Time started, Duration timeout) {
  start_dialer(session, 0, started, timeout);
}

void dial_lane(const std::shared_ptr<Session>& session, unsigned index) {
  start_dialer(session, index, base::Clock::now(), session->node().settings().timeout);
}

}  // namespace yonder::control
