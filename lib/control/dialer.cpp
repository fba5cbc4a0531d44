#include "control/dialer.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "control/handshake.hpp"
#include "control/negotiation.hpp"
#include "control/racing_connect.hpp"

namespace yonder::control {
namespace {

/// A provider that fails on this many NICs is unlikely to work on the others.
constexpr unsigned nics_to_try = 2;

/// Opens one lane. For the first lane it stays until the session is ready, so that it can try
/// another NIC or the next provider if the chosen one fails to connect.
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
    session_->throw_if_closed();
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
    if (phase_ == Phase::connecting) {
      activate();
    }
    if (now < deadline_ || (phase_ == Phase::handed_over && session_->ready())) {
      return deadline_;
    }
    if (is_first() && !handshake_) {
      give_up(race_ ? race_->failure() : base::connect_error(session_->address(), ETIMEDOUT));
      return base::Time::max();
    }
    if (phase_ == Phase::handed_over) {
      base::fail(ErrorCode::timed_out, "the owner answered, but ", provider_->name,
                 " did not connect over ", nic_name_, " within ", base::in_seconds(timeout_),
                 "; check that nothing blocks its traffic, and that both sides' NICs (YONDER_NICS) "
                 "are on one network");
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
    }
    if (!addresses_.empty()) {
      return start_race();
    }
    blocking([this] { addresses_ = base::Address::resolve(session_->address()); },
             [this] { start_race(); });
  }

  void start_race() {
    race_.emplace(addresses_, session_->address());
    phase_ = Phase::connecting;
    check_connection();
  }

  void check_connection() {
    unwatch();
    std::optional<RacingConnect::Winner> winner;
    try {
      winner = race_->advance(reactor().now());
    } catch (const Error& failure) {
      return give_up(failure);
    }
    if (!winner) {
      watch(race_->newest(), false, true);
      return reactor().tick_by(race_->due(reactor().now()));
    }
    race_.reset();
    addresses_ = {winner->address};
    handshake_.emplace(node_, Role::dialer, std::move(winner->socket));
    handshake_->greet();
    phase_ = Phase::greeted;
    activate();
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
    wire::Offer offer{.lane = static_cast<std::uint8_t>(index_),
                      .restriction = node_.providers().restriction()};
    if (!is_first()) {
      groups_ = {session_->terms().group};
      offer.session = session_->terms().secret;
      offer.providers = {to_wire(groups_.front().offer())};
      offer_ = wire::encode(offer, session_->lanes().describe(index_));
      return;
    }
    groups_ = node_.providers_for(handshake_->own_end);
    std::erase_if(groups_, [&](const fabric::NicGroup& group) {
      return std::ranges::count(avoided_, group.offer().name) > 0;
    });
    wire::RailWish wish{
        {static_cast<std::uint8_t>((groups_.empty() ? 0 : groups_.front().first) + failed_nics_)}};
    for (const fabric::NicGroup& group : groups_) {
      offer.providers.push_back(to_wire(group.offer()));
      wish.nic_counts.value.push_back(static_cast<std::uint8_t>(group.members.size()));
    }
    terms_ = handshake_->propose();
    offer_ = wire::encode(offer, handshake_->profile(*terms_), wish);
  }

  void take_welcome(base::Reader& proven) {
    base::Reader in = handshake_->check_proof(proven);
    const auto welcome = wire::decode<wire::Welcome>(in);
    const auto given = is_first() ? wire::decode<wire::NewSession>(in) : wire::NewSession();
    const bool has_plan = (given.profile.features.value & wire::rails) != 0;
    const auto plan = has_plan ? wire::decode<wire::RailPlan>(in) : wire::RailPlan();
    // A plan says which of several entries with one name is meant.
    const auto chosen = std::ranges::find(
        groups_.begin() + std::min<std::ptrdiff_t>(plan.choice, std::ssize(groups_)), groups_.end(),
        welcome.provider, [](const fabric::NicGroup& group) { return group.offer().name; });
    in.require(chosen != groups_.end(), "it chose a provider that was not offered");
    provider_ = chosen->offer();
    has_other_nics_ = has_plan && std::max<std::size_t>(plan.nics, chosen->members.size()) > 1;
    blocking(
        [this, chosen, given, plan] {
          if (is_first()) {
            take_terms(*chosen, given, plan);
          }
          const unsigned number =
              is_first() ? terms_->rail_of(0) : session_->lanes().rail_of(index_);
          rail_ = node_.rails().for_lane(chosen->on_rail(number), number);
        },
        [this, welcome] { hand_over(welcome.invitation); });
  }

  void take_terms(const fabric::NicGroup& chosen, const wire::NewSession& given,
                  const wire::RailPlan& plan) {
    terms_->secret = given.secret;
    terms_->provider_fallback_reason =
        provider_failure_ && !avoided_.empty()
            ? base::reason(avoided_.front(), " failed: ", provider_failure_->what())
            : wire::located("at the peer, ", given.provider_fallback_reason);
    handshake_->agree(*terms_, given.profile);
    follow_choice(chosen, handshake_->profile(*terms_), given.profile, plan, *terms_);
    note_shortfalls(node_, handshake_->own_end, *terms_);
  }

  void hand_over(const base::Bytes& invitation) {
    const auto self = std::static_pointer_cast<Dialer>(shared_from_this());
    nic_name_ = rail_->provider().nic.name;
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
    // The software providers share the network and its ports, so none cures another's time-out.
    const bool is_curable =
        provider_ && (why.code() == ErrorCode::fabric_failure ||
                      (why.code() == ErrorCode::timed_out && has_other_nics_) ||
                      (provider_->is_rdma && (why.code() == ErrorCode::timed_out ||
                                              why.code() == ErrorCode::out_of_resources)));
    if (!is_first() || !is_curable || session_->closed()) {
      return fail(why);
    }
    if (phase_ != Phase::handed_over) {
      handshake_->channel->close({why});
    }
    if (!has_other_nics_ || ++failed_nics_ == nics_to_try) {
      avoided_.push_back(provider_->name);
      failed_nics_ = 0;
    }
    provider_.reset();
    provider_failure_ = provider_failure_.value_or(why);
    handshake_.reset();
    phase_ = Phase::starting;
    activate();
  }

  const std::shared_ptr<Session> session_;
  Node& node_;
  const unsigned index_;
  const Duration timeout_;
  const base::Time deadline_;
  Phase phase_ = Phase::starting;
  std::optional<RacingConnect> race_;
  std::optional<Handshake> handshake_;
  /// What was being tried when the lane failed.
  std::optional<fabric::Offer> provider_;
  std::string nic_name_;
  bool has_other_nics_ = false;
  unsigned failed_nics_ = 0;
  std::vector<std::string> avoided_;
  std::optional<Error> provider_failure_;

  // The executor sets these while the phase is busy.
  std::vector<base::Address> addresses_;
  std::vector<fabric::NicGroup> groups_;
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
