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
struct ConnectRequest {
  Handshake handshake;
  std::shared_ptr<Session> session;
  std::string restriction;
  std::vector<fabric::Offer> offers;
  std::optional<PeerInfo> peer_info;  ///< Only the first lane's request has this.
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
std::shared_ptr<fabric::Domain> choose_domain(Worker& worker, ConnectRequest& request) {
  Node& node = request.handshake.node;
  const bool same_host = !request.peer_info || request.peer_info->host == host_identity();
  std::vector<fabric::Offer> ours;
  std::vector<std::string> problems;
  for (const fabric::Provider& provider :
       node.candidates(request.handshake.own_end, worker.index())) {
    ours.push_back(provider.offer);
    const auto theirs =
        std::find_if(request.offers.begin(), request.offers.end(),
                     [&](const fabric::Offer& offer) { return offer.name == provider.offer.name; });
    if (theirs == request.offers.end()) {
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
      if (request.peer_info) {
        request.session->parameters.provider_fallback_reason = base::reason(problems.back());
      }
    }
  }
  base::fail(ErrorCode::no_provider, "no provider in common: the connecting side has ",
             describe(request.offers, request.restriction), " and the listening side has ",
             describe(ours, node.providers().restriction()), "; ",
             problems.empty() ? "set FI_PROVIDER alike on both" : base::join(problems, "; "));
}

/// Answers the request and starts its link. It runs on the worker of the requested lane.
void admit(Worker& worker, ConnectRequest& request) {
  Handshake& handshake = request.handshake;
  SessionParameters& parameters = request.session->parameters;
  std::unique_ptr<Link> link;
  try {
    require_spare_descriptors();
    const auto domain = choose_domain(worker, request);
    link = std::make_unique<Link>(worker, request.session, std::move(handshake.channel), domain);
    base::Bytes body;
    base::Writer out(body);
    out.text(domain->provider().offer.name).blob(link->endpoint().connect_info());
    if (request.peer_info) {
      parameters.provider = domain->provider().offer.name;
      handshake.prepare_local(parameters);
      handshake.agree(parameters, *request.peer_info);
      out.put(parameters.secret);
      put_reason(out, parameters.provider_fallback_reason);
      PeerInfo::of(handshake.node, parameters).put(out);
    }
    handshake.send_proven(link->channel(), Message::welcome, body);
    Link::start(std::move(link));
  } catch (...) {
    const Error why = base::current_error();
    (link ? link->channel() : handshake.channel).close(why);
    if (request.peer_info) {
      request.session->close(why);
    } else {
      request.session->on_lane_failed(worker.index(), why);
    }
  }
}

class Acceptor;
using Waiting = std::list<Acceptor*>;

/// The listening side of the handshake, up to the dialer's proof. Until then a connection holds
/// nothing but this object.
class Acceptor final : public Task {
 public:
  Acceptor(Worker& worker, Node& node, base::Fd socket, std::shared_ptr<Waiting> waiting)
      : worker_(worker),
        handshake_(node, Role::acceptor, std::move(socket)),
        deadline_(base::after(node.settings().timeout)),
        waiting_(std::move(waiting)),
        place_(waiting_->insert(waiting_->end(), this)) {}
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor() override { stop_waiting(); }

  [[nodiscard]] const base::Fd& socket() const { return handshake_.channel.socket(); }

  bool on_readable() override {
    handshake_.channel.fill();
    while (const auto message = handshake_.channel.next()) {
      expect(greeted_ ? Message::offer : Message::hello, *message);
      base::Reader in(message->body);
      if (greeted_) {
        take_offer(in);
        break;
      }
      handshake_.take_greeting(in);
      handshake_.greet();
      greeted_ = true;
    }
    return true;
  }

  Activity advance() override {
    worker_.watch(*this, true, !handshake_.channel.flush());
    return {};
  }

  base::Time on_tick(base::Time now) override {
    if (now >= deadline_) {
      base::fail(ErrorCode::timed_out, "the handshake took too long");
    }
    return deadline_;
  }

  void close(const Error& why) noexcept override {
    handshake_.node.log(LogLevel::warn, "turned away ",
                        base::Address::remote_end(socket().get()).text(), ": ", why.what());
    stop_waiting();
    worker_.retire(*this);
    handshake_.channel.close(why);
  }

 private:
  void stop_waiting() {
    if (waiting_) {
      waiting_->erase(place_);
      waiting_.reset();
    }
  }

  void take_offer(base::Reader& in) {
    handshake_.check_proof(in);
    Node& node = handshake_.node;
    const unsigned lane = in.get<std::uint8_t>();
    const auto secret = in.get<base::Secret>();
    std::string restriction(in.text());
    std::vector<fabric::Offer> offers(in.count(4 * sizeof(std::uint32_t)));
    std::generate(offers.begin(), offers.end(), [&] { return get_offer(in); });

    std::optional<PeerInfo> peer_info;
    std::shared_ptr<Session> session;
    if (lane == 0) {
      peer_info = PeerInfo::get(in);
      session = node.add_session(handshake_.other_end, false);
    } else {
      session = node.find_session(secret);
      in.require(session && session->ready_lanes() > 0 && lane < session->parameters.lanes,
                 "it joins an unknown lane");
    }
    Worker& target = node.worker(lane);
    stop_waiting();
    worker_.retire(*this);
    auto request = std::make_shared<ConnectRequest>(
        ConnectRequest{std::move(handshake_), std::move(session), std::move(restriction),
                       std::move(offers), peer_info});
    target.post([&target, request] { admit(target, *request); });
  }

  Worker& worker_;
  Handshake handshake_;
  const base::Time deadline_;
  std::shared_ptr<Waiting> waiting_;
  Waiting::iterator place_;
  bool greeted_ = false;
};

/// Limits the handshakes in progress, so that unauthenticated connections cannot use up the file
/// descriptors that peers and the application need.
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
      // The burst is bounded, so that earlier connections are read before later ones evict them.
      for (int burst = 0; burst < 32 && accept_next(); ++burst) {
      }
    } catch (...) {
      // The socket stays readable while file descriptors are short, so it is not watched until the
      // next tick.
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
    // This frees the port even if a forked child holds the socket.
    shutdown(socket_.get(), SHUT_RDWR);
    socket_.reset();
  }

 private:
  bool accept_next() {
    base::Fd connection = base::accept_from(socket_);
    if (!connection) {
      return false;
    }
    if (waiting_->size() >= most_waiting_) {
      waiting_->front()->close(base::error(ErrorCode::limit_exceeded, "more than ", most_waiting_,
                                           " handshakes are pending"));
    }
    auto acceptor = std::make_unique<Acceptor>(worker_, node_, std::move(connection), waiting_);
    const base::Fd& watched = acceptor->socket();
    worker_.adopt(std::move(acceptor), watched);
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
