#include "peer/node.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "peer/checks.hpp"
#include "peer/handshake.hpp"
#include "peer/session.hpp"

namespace yonder::peer {
namespace {

/// accept() can still return this many peers that have come and gone.
constexpr std::ptrdiff_t remembered_departures = 64;

}  // namespace

Node::Node(Settings settings, const std::string& provider_filter,
           std::shared_ptr<TrafficFactory> traffic)
    : settings_(std::move(settings)),
      providers_(provider_filter),
      wants_local_(settings_.local.value_or(!providers_.named())),
      traffic_(std::move(traffic)) {
  for (const std::string& nic : settings_.nics) {
    const std::vector<std::string> known = providers_.nics();
    if (std::find(known.begin(), known.end(), nic) == known.end()) {
      base::fail(ErrorCode::invalid_argument, "no provider has a NIC named ", base::quote(nic),
                 "; there are: ", base::join(known, ", "));
    }
  }
}

void Node::require_own_process() const {
  if (inherited()) {
    base::fail(ErrorCode::context_closed,
               "a context cannot be used after fork; create a new one in the child");
  }
}

void Node::require_open() const {
  if (closing_) {
    throw context_destroyed();
  }
}

Worker& Node::start_worker(unsigned lane) {
  const std::lock_guard lock(mutex_);
  if (!workers_.at(lane)) {
    require_open();
    workers_.at(lane) = std::make_unique<Worker>(lane, settings_.log);
    started_.at(lane) = workers_.at(lane).get();
  }
  return *workers_.at(lane);
}

std::vector<fabric::Provider> Node::candidates(const base::Address& interface, unsigned lane) {
  return providers_.find(interface, settings_.nic(lane));
}

std::vector<std::shared_ptr<fabric::Registrar>> Node::registrars() {
  std::vector<std::shared_ptr<fabric::Registrar>> found;
  if (Worker* first = started_[0]) {
    const Worker::Lock lock(*first);
    for (const auto& domain : first->domains()) {
      if (domain->registrar()) {
        found.push_back(domain->registrar());
      }
    }
  }
  return found;
}

void Node::listen(std::string_view address) {
  const base::Address wanted = base::Address::resolve(address).front();
  if (!wanted.is_loopback() && settings_.token.empty() && !settings_.insecure) {
    base::fail(ErrorCode::authentication_failed, "listening on ", wanted.text(),
               " would let anyone who can reach it use the exposed memory; set YONDER_TOKEN on "
               "both sides, or opt out with YONDER_INSECURE=on");
  }
  base::Fd socket = base::listen_on(wanted);
  address_ = base::Address::local_end(socket.get()).text();

  // With a wildcard, the interface is only known once a peer connects.
  const std::vector<fabric::Provider> usable =
      wanted.is_wildcard() ? std::vector<fabric::Provider>() : candidates(wanted, 0);
  if (wanted.is_wildcard() ? providers_.nics().empty() : usable.empty()) {
    const std::string restriction = providers_.restriction();
    base::fail(ErrorCode::no_provider, "libfabric has no provider for remote memory access on ",
               wanted.host(), restriction.empty() ? "" : " under ", restriction,
               "; 'fi_info -l' lists the installed ones");
  }
  Worker& first = worker(0);
  {
    const Worker::Lock lock(first);
    try {
      if (!usable.empty()) {
        listening_domain_ = first.domain(usable.front());
      }
    } catch (const Error& failure) {
      log(LogLevel::warn, usable.front().offer.name, " did not open: ", failure.what());
    }
    start_listening(first, *this, std::move(socket));
  }
  first.wake_if_asleep();
  log(LogLevel::info, "listening on ", address_);
}

std::shared_ptr<Session> Node::connect(std::string_view address, Duration timeout) {
  require_own_process();
  const base::Time deadline = base::after(timeout);
  std::vector<std::string> avoided;
  std::optional<Error> first_failure;
  while (true) {
    base::Fd socket = base::connect_to(address, deadline);
    require_spare_descriptors();
    // Discovery is slow the first time, and must not stall the worker.
    candidates(base::Address::local_end(socket.get()), 0);
    Worker& first = worker(0);
    std::shared_ptr<Session> session = add_session(base::Address::remote_end(socket.get()), true);
    if (first_failure) {
      session->parameters.provider_fallback_reason =
          base::reason(avoided.front(), " failed: ", first_failure->what());
    }
    try {
      const Worker::Lock lock(first);
      start_dialing(first, session, std::move(socket), avoided);
    } catch (...) {
      session->close(base::current_error());
    }
    first.wake_if_asleep();
    if (!session->wait_until_settled(deadline)) {
      session->close(base::error(ErrorCode::timed_out, "no answer within ",
                                 base::in_seconds(timeout),
                                 "; it is frozen, or not a Yonder owner"));
    }
    if (!session->closed()) {
      return session;
    }
    const Worker::Lock lock(first);  // The handshake may still be writing the parameters.
    if (session->error().code() != ErrorCode::fabric_failure ||
        session->parameters.provider.empty()) {
      throw Error(first_failure.value_or(session->error()));
    }
    // Both sides have this provider, but it failed to connect them, so the next one is tried.
    avoided.push_back(session->parameters.provider);
    first_failure = first_failure.value_or(session->error());
  }
}

std::shared_ptr<Session> Node::accept(Duration timeout) {
  require_own_process();
  if (address_.empty()) {
    base::fail(ErrorCode::invalid_argument, "this context does not listen; set the option listen");
  }
  std::unique_lock lock(mutex_);
  arrived_.wait_until(lock, base::after(timeout), [&] { return closing_ || !arrivals_.empty(); });
  require_open();
  if (arrivals_.empty()) {
    base::fail(ErrorCode::timed_out, "no peer connected to ", address_, " within ",
               base::in_seconds(timeout));
  }
  std::shared_ptr<Session> session = std::move(arrivals_.front());
  arrivals_.pop_front();
  return session;
}

std::shared_ptr<Session> Node::add_session(const base::Address& peer, bool dialer) {
  auto session = std::make_shared<Session>(shared_from_this(), peer, dialer);
  const std::lock_guard lock(mutex_);
  require_open();
  if (sessions_.size() >= limit::peers) {
    base::fail(ErrorCode::limit_exceeded, "a context has at most ", limit::peers, " peers");
  }
  sessions_.emplace(session.get(), session);
  if (!dialer) {
    session->parameters.secret = base::random_secret();
    joinable_.emplace(session->parameters.secret, session);
  }
  return session;
}

std::shared_ptr<Session> Node::find_session(const base::Secret& secret) {
  const std::lock_guard lock(mutex_);
  const auto found = joinable_.find(secret);
  return found == joinable_.end() ? nullptr : found->second;
}

void Node::announce(std::shared_ptr<Session> session) {
  const std::lock_guard lock(mutex_);
  if (closing_) {
    return;
  }
  std::ptrdiff_t surplus = std::count_if(arrivals_.begin(), arrivals_.end(),
                                         [](const auto& entry) { return entry->closed(); }) -
                           remembered_departures;
  std::erase_if(arrivals_, [&](const auto& entry) { return entry->closed() && surplus-- > 0; });
  arrivals_.push_back(std::move(session));
  arrived_.notify_one();
}

void Node::forget(const Session& session) noexcept {
  const std::lock_guard lock(mutex_);
  sessions_.erase(&session);
  if (!session.is_dialer()) {
    joinable_.erase(session.parameters.secret);
  }
}

void Node::shut_down() noexcept {
  std::unique_lock lock(mutex_);
  closing_ = true;
  const auto sessions = sessions_;
  arrivals_.clear();
  arrived_.notify_all();
  lock.unlock();

  const Error why = context_destroyed();
  for (const auto& [key, session] : sessions) {
    session->close(why);
  }
  for (const auto& worker : workers_) {
    if (worker) {
      worker->stop(why);
    }
  }
  listening_domain_.reset();
}

}  // namespace yonder::peer
