#include "control/controller.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/executor.hpp"
#include "base/region_checks.hpp"
#include "base/thread.hpp"
#include "control/dialer.hpp"

namespace yonder::control {
namespace {

/// A round that takes this long means that the process was not running.
constexpr Duration longest_round = permit_time / 2;
/// Destroying a context waits this long for work such as looking up a name, and then leaves it.
constexpr Duration abandon_after = std::chrono::seconds(1);

/// Returns the first of a name's addresses that this host has, or else its first.
base::Address address_to_listen_on(std::string_view text) {
  const std::vector<base::Address> addresses = base::Address::resolve(text);
  const auto local = std::ranges::find_if(addresses, &base::Address::is_local);
  return local != addresses.end() ? *local : addresses.front();
}

std::string address_for_peers(const Settings& settings, const base::Fd& listener) {
  if (!settings.advertise) {
    return base::reachable_address(listener).text();
  }
  base::HostPort address = *settings.advertise;
  address.port = address.port != 0 ? address.port : base::Address::local_end(listener.get()).port();
  return address.text();
}

}  // namespace

Controller::Controller(std::shared_ptr<Node> node, Fence::CatchUp catch_up)
    : node_(std::move(node)),
      reactor_(node_->reactor()),
      fence_(std::make_shared<Fence>(reactor_, roster_, std::move(catch_up))) {}

void Controller::post(std::function<void()> action) {
  const base::Lock lock(mutex_);
  if (node_->closing()) {
    throw base::context_destroyed();
  }
  if (!thread_.joinable()) {
    thread_ = base::start_thread("yonder-control", [this] { run(); });
  }
  reactor_.post(std::move(action));
}

std::string Controller::listen(std::string_view address, SessionFactory make_session) {
  const Settings& settings = node_->settings();
  const base::Address wanted = address_to_listen_on(address);
  if (!wanted.is_loopback() && settings.token.empty() && !settings.insecure) {
    base::fail(ErrorCode::authentication_failed, "listening on ", wanted.text(),
               " would let anyone who can reach it use the exposed memory; set YONDER_TOKEN on "
               "both sides, or opt out with YONDER_INSECURE=on");
  }
  const auto socket = std::make_shared<base::Fd>(base::listen_on(wanted));
  const std::string bound = base::Address::local_end(socket->get()).text();
  std::string for_peers = address_for_peers(settings, *socket);

  // With a wildcard, the interface is only known once a peer connects.
  const std::vector<fabric::NicGroup> usable =
      wanted.is_wildcard() ? std::vector<fabric::NicGroup>() : node_->providers_for(wanted);
  if (wanted.is_wildcard() ? node_->providers().nics().empty() : usable.empty()) {
    const std::string restriction = node_->providers().restriction();
    base::fail(ErrorCode::no_provider, "libfabric has no provider for remote memory access on ",
               wanted.host(), restriction.empty() ? "" : " under ", restriction,
               "; 'yonder doctor' lists the installed ones");
  }
  try {
    // The rail opens early, so that a Region's descriptor has a key before any peer has connected.
    if (!usable.empty()) {
      node_->rails().get(usable.front().on_rail(0), 0);
    }
  } catch (const Error& failure) {
    node_->log(LogLevel::warn, usable.front().offer().name, " did not open: ", failure.what());
  }
  post([this, socket, make_session = std::move(make_session)] {
    start_listening(node_, roster_, make_session, std::move(*socket));
  });
  node_->log(LogLevel::info, "listening on ", bound,
             for_peers == bound ? "" : ", for peers at " + for_peers);
  return for_peers;
}

void Controller::connect(const std::shared_ptr<Session>& session, Duration timeout) {
  post([this, session, timeout, started = base::Clock::now()] {
    try {
      roster_.add(session);
      dial_session(session, started, timeout);
    } catch (...) {
      session->close(base::current_error());
    }
  });
}

void Controller::ask_permit(const std::shared_ptr<Session>& writer,
                            std::vector<base::Secret> given_up) {
  writer->writer().has_asked = true;
  reactor_.post([this, writer, given_up = std::move(given_up)] {
    if (!writer->closed()) {
      fence_->ask(writer, given_up);
    }
  });
}

void Controller::run_round() {
  const base::Time before = base::Clock::now();
  const bool was_stopped = !reactor_.sleep() || before - reactor_.now() > longest_round;
  reactor_.update_now();
  if (was_stopped) {
    fence_->on_stall(reactor_.now());
  }
  reactor_.take_mail();
  reactor_.poll_sockets();
  if (reactor_.now() >= reactor_.next_tick()) {
    reactor_.tick();
  }
  reactor_.advance_tasks();
  reactor_.drop_retired();
}

void Controller::run() {
  const base::NonBlocking event_loop;
  reactor_.adopt(fence_);
  while (!node_->closing()) {
    run_round();
  }
  const base::Time deadline = base::after(abandon_after);
  reactor_.take_mail();
  reactor_.fail_tasks(base::context_destroyed());
  reactor_.drop_retired();
  while (!reactor_.is_finished() && base::Clock::now() < deadline) {
    reactor_.tick_by(deadline);
    run_round();
  }
  reactor_.stop();
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory has run out
void Controller::stop() noexcept {
  std::thread thread;
  {
    const base::Lock lock(mutex_);
    node_->begin_closing();
    thread.swap(thread_);
  }
  reactor_.post([] {});
  base::finish_thread(thread);
}

}  // namespace yonder::control
