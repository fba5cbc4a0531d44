// Faults that strike in mid-transfer, at random.
//
// A user streams to and from an owner. This process is the bystander: it streams with the owner,
// and the user streams with it. A seed fixes a round's choices, though not its timing.
#include <algorithm>
#include <array>
#include <deque>
#include <iostream>
#include <random>
#include <thread>

#include "support/stream_jobs.hpp"
#include "support/suite.hpp"

namespace yonder::test {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;
using Known = Target::Known;
using Order = Stream::Order;

enum class Side : std::uint8_t { none, owner, user };
enum class Blow : std::uint8_t { pause, kill, cancel, expire, close, disconnect, destroy, silence };

struct Fault {
  const char* name;
  Blow blow;
  Side struck;
  /// Stopped just before the blow.
  Side frozen;
};

constexpr std::array<Fault, 17> kFaults{{
    {"kill the owner", Blow::kill, Side::owner, Side::none},
    {"pause the owner", Blow::pause, Side::none, Side::owner},
    {"cancel", Blow::cancel, Side::user, Side::none},
    {"close a region", Blow::close, Side::owner, Side::none},
    {"destroy the user's context", Blow::destroy, Side::user, Side::none},
    {"time out on a frozen owner", Blow::expire, Side::user, Side::owner},
    {"destroy the owner's context", Blow::destroy, Side::owner, Side::none},
    {"close a region on a frozen user", Blow::close, Side::owner, Side::user},
    {"kill the user", Blow::kill, Side::user, Side::none},
    {"time out", Blow::expire, Side::user, Side::none},
    {"pause the user", Blow::pause, Side::none, Side::user},
    {"disconnect", Blow::disconnect, Side::user, Side::none},
    {"cancel on a paused owner", Blow::cancel, Side::user, Side::owner},
    {"destroy the user's context on a frozen owner", Blow::destroy, Side::user, Side::owner},
    {"destroy the owner's context on a frozen user", Blow::destroy, Side::owner, Side::user},
    {"disconnect a frozen user", Blow::disconnect, Side::owner, Side::user},
    {"give up a frozen owner", Blow::silence, Side::user, Side::owner},
}};

/// The streams from user to owner. The user's next stream, and the owner's next target, are shared
/// with the bystander.
constexpr std::size_t kStreams = 3;

/// A new connection, which also gives late bytes on the old one their chance to land.
void check_recovery(const Partner& user, const Partner& owner) {
  const BlockSpec owned{Memory::host(), 64 * kKiB};
  owner.expose("afterwards", owned);
  user.connect(owner.address());
  user.read("afterwards", Memory::host(), owned.contents);
}

/// Children that load libfabric while the rounds before them run.
class Spares {
 public:
  std::unique_ptr<Partner> take() {
    while (warming_.size() < scaled(3, 2)) {
      warming_.push_back(child_with({}));
      warming_.back()->start([](ChildState&) { const Context loaded(listening()); });
    }
    std::unique_ptr<Child> child = std::move(warming_.front());
    warming_.pop_front();
    child->finish();
    return std::make_unique<Partner>(std::move(child), connecting());
  }

 private:
  std::deque<std::unique_ptr<Child>> warming_;
};

class Round {
 public:
  Round(std::uint64_t seed, const Context& bystander, Partner& owner, Partner& user)
      : fault_(kFaults.at(seed % kFaults.size())),
        random_(seed),
        lanes_(coin() ? 1 : 3),
        owner_dials_(coin()),
        bystander_(bystander),
        owner_(owner),
        user_(user) {
    flows_.push_back(random_flow(scaled(3, 2) * kMiB / 2 + 1));
    while (flows_.size() < kStreams) flows_.push_back(random_flow(kMiB >> random_() % 4 * 3));
    while (flows_.size() < kStreams + 2) flows_.push_back(random_flow(scaled(192, 32) * kKiB));
    const bool is_given_up = fault_.frozen == Side::user && fault_.struck == Side::owner;
    for (Flow& flow : flows_) {
      if (is_given_up && flow.write) flow.local = source_for_frozen_writer(flow.local, flow.remote);
    }
  }

  [[nodiscard]] std::string describe() const {
    std::string text = fault_.name + (", lanes " + std::to_string(lanes_));
    if (owner_dials_) text += ", the owner dials";
    for (const Flow& flow : flows_) text += "\n  " + flow.describe();
    return text;
  }

  /// Returns how many transfers the fault ended.
  std::uint64_t play() {
    start();
    linger();
    if (fault_.frozen != Side::none) process(fault_.frozen).stop();
    strike();
    if (fault_.frozen != Side::none) {
      linger();
      process(fault_.frozen).resume();
    }
    linger();
    finish();
    check_outcomes();
    if (!lost(Side::owner) && !lost(Side::user)) check_recovery(user_, owner_);
    std::this_thread::sleep_for(milliseconds(scaled(3, 100)));
    check_memory();
    return std::ranges::count_if(outcomes_, [](const Outcome& end) { return !end.succeeded(); });
  }

 private:
  bool coin() { return random_() % 2 == 0; }
  void linger() { std::this_thread::sleep_for(microseconds(random_() % scaled(2000, 50'000))); }

  Flow random_flow(std::uint64_t least) {
    const auto memory = [&] { return memories().at(random_() % memories().size()); };
    const auto origin = [&] { return coin() ? Origin::buffer : Origin::caller; };
    return {.seed = random_(),
            .size = least + random_() % least,
            .write = coin(),
            .batch = coin(),
            .polled = coin(),
            .remote = memory(),
            .local = memory(),
            .remote_origin = origin(),
            .local_origin = origin()};
  }

  [[nodiscard]] Child& process(Side side) const {
    return (side == Side::owner ? owner_ : user_).process();
  }
  [[nodiscard]] bool killed(Side side) const {
    return fault_.blow == Blow::kill && fault_.struck == side;
  }
  [[nodiscard]] bool lost(Side side) const {
    return killed(side) || (fault_.blow == Blow::destroy && fault_.struck == side);
  }
  [[nodiscard]] const Flow& bystander_to_owner() const { return flows_.at(kStreams); }
  [[nodiscard]] const Flow& user_to_bystander() const { return flows_.at(kStreams + 1); }

  /// Only the time-out that the fault needs is short, so no other can stand in for it.
  void start() {
    ContextOptions options = listening();
    options.lanes = lanes_;
    options.peer_timeout = options.close_timeout = std::chrono::hours(1);
    if (fault_.frozen == Side::user) options.close_timeout = milliseconds(10);
    owner_.restart(options);
    if (fault_.blow == Blow::silence) options.peer_timeout = milliseconds(scaled(1500, 8000));
    user_.restart(options);
    (owner_dials_ ? owner_ : user_).connect((owner_dials_ ? user_ : owner_).address());
    (owner_dials_ ? user_ : owner_).accept();

    for (std::size_t i = 0; i <= kStreams; ++i) add_target(owner_.process(), flows_[i]);
    own_target_.emplace(bystander_, user_to_bystander());
    own_peer_ = bystander_.connect(owner_.address());
    user_.process().run(
        [](ChildState& state, const std::string& address, const std::vector<Flow>& flows) {
          state.bystander = state.context->connect(address);
          for (std::size_t i = 0; i <= kStreams; ++i) {
            state.streams.push_back(
                i < kStreams
                    ? std::make_shared<Stream>(*state.context, state.peer, flows[i])
                    : std::make_shared<Stream>(*state.context, state.bystander, flows.back()));
          }
        },
        bystander_.address(), flows_);
    own_stream_.emplace(bystander_, own_peer_, bystander_to_owner());
  }

  void strike() {
    Child& struck = process(fault_.struck);
    const bool frozen = fault_.frozen != Side::none;
    switch (fault_.blow) {
      case Blow::pause:
        return;
      case Blow::kill:
        return struck.kill();
      case Blow::cancel:
        give(struck, Order::cancel, 1);
        if (!frozen) join(struck, 0);
        return;
      case Blow::expire:
        give(struck, Order::expire, frozen ? kStreams : 1);
        if (!frozen) join(struck, 0);
        break;
      case Blow::close:
        return close_targets(struck, frozen ? kStreams : 1);
      case Blow::disconnect:
        struck.run([](ChildState& state) { state.peer.disconnect(); });
        break;
      case Blow::destroy:
        struck.run([](ChildState& state) { state.context.reset(); });
        break;
      case Blow::silence:
        break;
    }
    if (fault_.struck == Side::owner) close_targets(struck, kStreams);
    // The transfers must end with no help from the frozen owner.
    for (std::size_t i = 0; i < kStreams && fault_.frozen == Side::owner; ++i) join(struck, i);
  }

  /// The errors that may end a stream of the user's.
  [[nodiscard]] std::vector<ErrorCode> allowed(std::size_t stream) const {
    using enum ErrorCode;
    using Codes = std::vector<ErrorCode>;
    const bool frozen = fault_.frozen != Side::none;
    if (lost(Side::user)) return {context_closed};
    if (stream == kStreams || fault_.blow == Blow::pause) return {};
    if (fault_.blow == Blow::cancel) return stream == 0 ? Codes{cancelled} : Codes{};
    if (fault_.blow == Blow::expire) {
      // An emulated owner can be slow enough to pass for a frozen one.
      if (frozen || is_slow()) return {timed_out, disconnected};
      return stream == 0 ? Codes{timed_out} : Codes{};
    }
    if (fault_.blow == Blow::close) {
      if (frozen) return {region_closed, disconnected};
      return stream == 0 ? Codes{region_closed} : Codes{};
    }
    return {disconnected};
  }

  /// Whether a stream is left to run until it notices the fault.
  [[nodiscard]] bool must_fail(std::size_t stream) const {
    const bool can_be_outrun = fault_.blow == Blow::cancel || fault_.blow == Blow::expire;
    return !can_be_outrun && !allowed(stream).empty();
  }

  void finish() {
    for (std::size_t i = 0; i <= kStreams && !killed(Side::user); ++i) {
      if (!must_fail(i)) give(user_.process(), Order::finish, i + 1);
      outcomes_.push_back(join(user_.process(), i));
    }
    if (!lost(Side::owner)) own_stream_->give(Order::finish);
    own_outcome_ = own_stream_->join();
    if (!killed(Side::owner)) close_targets(owner_.process(), kStreams + 1);
    own_target_->close();
  }

  void check_outcomes() const {
    for (std::size_t stream = 0; stream < outcomes_.size(); ++stream) {
      const Outcome& outcome = outcomes_[stream];
      const std::vector<ErrorCode> codes = allowed(stream);
      CAPTURE(stream, outcome, codes);
      REQUIRE((outcome.succeeded() || std::ranges::count(codes, outcome.code) == 1));
    }
    CAPTURE(own_outcome_);
    REQUIRE(
        (lost(Side::owner) ? own_outcome_ == ErrorCode::disconnected : own_outcome_.succeeded()));
  }

  [[nodiscard]] Known known_after(std::size_t stream) const {
    if (killed(Side::user)) return Known::old_or_new;
    if (outcomes_.at(stream).succeeded()) return Known::exactly;
    // An owner that copies a write itself, and froze in that copy, finishes it when it resumes.
    const bool owner_copies = local_path_is_on() || variable("FI_PROVIDER") == "shm";
    const bool froze = fault_.frozen == Side::owner && stream < kStreams;
    return owner_copies && froze ? Known::nothing : Known::old_or_new;
  }

  void check_memory() const {
    for (std::size_t stream = 0; stream <= kStreams; ++stream) {
      CAPTURE(stream);
      std::uint64_t writes = 0;
      if (!killed(Side::user)) {
        CAPTURE(outcomes_.at(stream));
        REQUIRE(stream_verdict(user_.process(), stream) == kSame);
        writes = successes(user_.process(), stream);
      }
      if (stream == kStreams) {
        REQUIRE(own_target_->verdict(known_after(stream), writes) == kSame);
      } else if (!killed(Side::owner)) {
        REQUIRE(target_verdict(owner_.process(), stream, known_after(stream), writes) == kSame);
      }
    }
    REQUIRE(own_stream_->verdict() == kSame);
    if (killed(Side::owner)) return;
    const Known known = own_outcome_.succeeded() ? Known::exactly : Known::old_or_new;
    REQUIRE(target_verdict(owner_.process(), kStreams, known, own_stream_->successes()) == kSame);
  }

  const Fault& fault_;
  std::mt19937_64 random_;
  unsigned lanes_;
  bool owner_dials_;
  std::vector<Flow> flows_;
  const Context& bystander_;
  Partner& owner_;
  Partner& user_;
  Peer own_peer_;
  std::optional<Target> own_target_;
  std::optional<Stream> own_stream_;
  std::vector<Outcome> outcomes_;
  Outcome own_outcome_;
};

TEST_CASE("Faults in mid-transfer cause no hang, wrong byte, late byte or second end", "[chaos]") {
  const std::string wanted = variable("YONDER_TEST_ROUNDS");
  const std::uint64_t rounds = wanted.empty() ? scaled(kFaults.size(), 4) : std::stoull(wanted);
  std::vector<std::string> kinds;
  for (const Memory memory : memories()) {
    const std::string name = to_string(memory);
    kinds.push_back(name.substr(0, name.find(':')));
  }
  Spares spares;
  std::unique_ptr<Partner> owner = spares.take();
  std::unique_ptr<Partner> user = spares.take();
  const Context bystander(listening());

  std::uint64_t ended = 0;
  for (std::uint64_t seed = first_seed(); seed != first_seed() + rounds; ++seed) {
    attribute_to(kinds);
    if (!owner->process().is_idle()) owner = spares.take();
    if (!user->process().is_idle()) user = spares.take();
    Round round(seed, bystander, *owner, *user);
    INFO("YONDER_TEST_SEED=" << seed << " YONDER_TEST_ROUNDS=1: " << round.describe());
    REQUIRE_NOTHROW(ended += round.play());
  }
  std::cout << rounds << " rounds, in which faults ended " << ended << " transfers\n";
}

}  // namespace
}  // namespace yonder::test
