#include <sys/resource.h>

#include <algorithm>
#include <list>

#include "base/error.hpp"
#include "peer/handshake.hpp"
#include "peer/link.hpp"
#include "peer/node.hpp"
#include "peer/session.hpp"

namespace yonder::peer {
namespace {

using namespace std::chrono_literals;

/// A dialer's offer, once its proof has been checked.
struct Application {
  Negotiation talk;
  std::shared_ptr<Session> session;
  std::string restriction;
  std::vector<fabric::Offer> offers;
  std::optional<Profile> profile;  ///< On the first lane.
};

std::string describe(const std::vector<fabric::Offer>& offers, const std::string& restriction) {
  std::vector<std::string> names;
  names.reserve(offers.size());
  for (const fabric::Offer& offer : offers) {
    names.push_back(offer.name);
  }
  return base::concat(names.empty() ? "none" : base::join(names, ", "),
                      restriction.empty() ? "" : base::concat(" (under ", restriction, ")"));
}

/// Opens the best provider that both sides have.
std::shared_ptr<fabric::Domain> choose_domain(Worker& worker, Application& application) {
  Node& node = application.talk.node;
  const bool same_host = !application.profile || application.profile->host == host_identity();
  std::vector<fabric::Offer> ours;
  std::vector<std::string> problems;
  for (const fabric::Provider& provider :
       node.candidates(application.talk.own_end, worker.index())) {
    ours.push_back(provider.offer);
    const auto theirs =
        std::find_if(application.offers.begin(), application.offers.end(),
                     [&](const fabric::Offer& offer) { return offer.name == provider.offer.name; });
    if (theirs == application.offers.end()) {
      continue;
    }
    if (std::string conflict = provider.offer.conflict_with(*theirs, same_host);
        !conflict.empty()) {
      problems.push_back(std::move(conflict));
      continue;
    }
    try {
      std::shared_ptr<fabric::Domain> domain = worker.domain(provider);
      domain->listen();
      return domain;
    } catch (const Error& failure) {
      problems.push_back(base::concat(provider.offer.name, " did not open: ", failure.what()));
      if (application.profile) {
        application.session->terms.detour = base::reason(problems.back());
      }
    }
  }
  base::fail(ErrorCode::no_provider, "no provider in common: the connecting side has ",
             describe(application.offers, application.restriction), " and the listening side has ",
             describe(ours, node.providers().restriction()), "; ",
             problems.empty() ? "set FI_PROVIDER alike on both" : base::join(problems, "; "));
}

/// Runs on the lane's own worker.
void admit(Worker& worker, Application& application) {
  Negotiation& talk = application.talk;
  Terms& terms = application.session->terms;
  std::unique_ptr<Link> link;
  try {
    require_spare_descriptors();
    const auto domain = choose_domain(worker, application);
    link = std::make_unique<Link>(worker, application.session, std::move(talk.channel), domain);
    base::Bytes body;
    base::Writer out(body);
    out.text(domain->provider().offer.name).blob(link->endpoint().invitation());
    if (application.profile) {
      terms.provider = domain->provider().offer.name;
      talk.prepare_local(terms);
      talk.agree(terms, *application.profile);
      out.put(terms.secret);
      put_reason(out, terms.detour);
      Profile::of(talk.node, terms).put(out);
    }
    talk.send_proven(link->channel(), Message::welcome, body);
    Link::start(std::move(link));
  } catch (...) {
    const Error why = base::current_error();
    (link ? link->channel() : talk.channel).close(why);
    if (application.profile) {
      application.session->close(why);
    } else {
      application.session->on_lane_failed(worker.index(), why);
    }
  }
}

class Greeter;
using Waiting = std::list<Greeter*>;

/// The listening side of the handshake, up to the dialer's proof. Until then a connection holds
/// nothing but this object.
class Greeter final : public Task {
 public:
  Greeter(Worker& worker, Node& node, base::Fd socket, std::shared_ptr<Waiting> waiting)
      : worker_(worker),
        talk_(node, Role::acceptor, std::move(socket)),
        deadline_(base::after(node.settings().timeout)),
        waiting_(std::move(waiting)),
        place_(waiting_->insert(waiting_->end(), this)) {}
  Greeter(const Greeter&) = delete;
  Greeter& operator=(const Greeter&) = delete;
  ~Greeter() override { stop_waiting(); }

  [[nodiscard]] const base::Fd& socket() const { return talk_.channel.socket(); }

  bool on_readable() override {
    talk_.channel.fill();
    while (const auto message = talk_.channel.next()) {
      expect(greeted_ ? Message::offer : Message::hello, *message);
      base::Reader in(message->body);
      if (greeted_) {
        take_offer(in);
        break;
      }
      talk_.take_greeting(in);
      talk_.greet();
      greeted_ = true;
    }
    return true;
  }

  Activity advance() override {
    worker_.watch(*this, true, !talk_.channel.flush());
    return {};
  }

  base::Time on_tick(base::Time now) override {
    if (now >= deadline_) {
      base::fail(ErrorCode::timed_out, "the handshake took too long");
    }
    return deadline_;
  }

  void close(const Error& why) noexcept override {
    talk_.node.log(LogLevel::warn, "turned away ", base::Address::remote_end(socket().get()).text(),
                   ": ", why.what());
    stop_waiting();
    worker_.retire(*this);
    talk_.channel.close(why);
  }

 private:
  void stop_waiting() {
    if (waiting_) {
      waiting_->erase(place_);
      waiting_.reset();
    }
  }

  void take_offer(base::Reader& in) {
    talk_.check_proof(in);
    Node& node = talk_.node;
    const unsigned lane = in.get<std::uint8_t>();
    const auto secret = in.get<base::Secret>();
    std::string restriction(in.text());
    std::vector<fabric::Offer> offers(in.count(4 * sizeof(std::uint32_t)));
    std::generate(offers.begin(), offers.end(), [&] { return get_offer(in); });

    std::optional<Profile> profile;
    std::shared_ptr<Session> session;
    if (lane == 0) {
      profile = Profile::get(in);
      session = node.add_session(talk_.other_end, false);
    } else {
      session = node.find_session(secret);
      in.require(session && session->ready_lanes() > 0 && lane < session->terms.lanes,
                 "it joins an unknown lane");
    }
    Worker& target = node.worker(lane);
    stop_waiting();
    worker_.retire(*this);
    auto application = std::make_shared<Application>(Application{
        std::move(talk_), std::move(session), std::move(restriction), std::move(offers), profile});
    target.post([&target, application] { admit(target, *application); });
  }

  Worker& worker_;
  Negotiation talk_;
  const base::Time deadline_;
  std::shared_ptr<Waiting> waiting_;
  Waiting::iterator place_;
  bool greeted_ = false;
};

/// Strangers must not use up the descriptors that peers and the application need.
std::size_t most_pending_handshakes() {
  rlimit files{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_NOFILE, &files);
  return std::clamp<rlim_t>(files.rlim_cur / 4, 1, limit::pending_handshakes);
}

class Listener final : public Task {
 public:
  Listener(Worker& worker, Node& node, base::Fd socket)
      : worker_(worker), node_(node), socket_(std::move(socket)) {}

  [[nodiscard]] const base::Fd& socket() const { return socket_; }

  bool on_readable() override {
    try {
      // A bounded burst, so that those who came first get to speak before they are crowded out.
      for (int burst = 0; burst < 32 && greet_next(); ++burst) {
      }
    } catch (...) {
      // The socket stays readable while descriptors are short, so it rests until the next tick.
      const Error shortage = base::current_error();
      node_.log(LogLevel::error, shortage.what());
      if (!waiting_->empty()) {
        waiting_->front()->close(shortage);
      }
      worker_.watch(*this, false, false);
      worker_.tick_by(worker_.now() + 100ms);
    }
    return true;
  }

  Activity advance() override { return {}; }

  base::Time on_tick(base::Time /*now*/) override {
    worker_.watch(*this, true, false);
    return base::Time::max();
  }

  void close(const Error& /*why*/) noexcept override {
    worker_.retire(*this);
    shutdown(socket_.get(), SHUT_RDWR);  // Frees the port though a forked child holds it.
    socket_.reset();
  }

 private:
  bool greet_next() {
    base::Fd connection = base::accept_from(socket_);
    if (!connection) {
      return false;
    }
    if (waiting_->size() >= most_waiting_) {
      waiting_->front()->close(base::error(ErrorCode::limit_exceeded, "more than ", most_waiting_,
                                           " handshakes are pending"));
    }
    auto greeter = std::make_unique<Greeter>(worker_, node_, std::move(connection), waiting_);
    const base::Fd& watched = greeter->socket();
    worker_.adopt(std::move(greeter), watched);
    return true;
  }

  Worker& worker_;
  Node& node_;
  base::Fd socket_;
  const std::size_t most_waiting_ = most_pending_handshakes();
  std::shared_ptr<Waiting> waiting_ = std::make_shared<Waiting>();
};

}  // namespace

void start_listening(Worker& worker, Node& node, base::Fd socket) {
  auto listener = std::make_unique<Listener>(worker, node, std::move(socket));
  const base::Fd& watched = listener->socket();
  worker.adopt(std::move(listener), watched);
}

}  // namespace yonder::peer
