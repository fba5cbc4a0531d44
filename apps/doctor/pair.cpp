#include "doctor/pair.hpp"

#include <algorithm>
#include <memory>
#include <thread>

#include "cli/interrupt.hpp"

namespace yonder::doctor {
namespace {

class PairCheck {
 public:
  PairCheck(const std::string& address, Duration timeout)
      : report_{.address = address}, for_requests_{.timeout = timeout} {}

  PairReport run() {
    const bool connects = connect_first();
    if (!visit_->listeners_nic().empty()) {
      base::fail(ErrorCode::limit_exceeded, "the listening doctor is busy with another check");
    }
    report_.there = visit_->describe_listener();
    report_.here = describe_this_host();
    const std::vector<Rail>& ours = report_.here.rails;
    const std::vector<Rail>& theirs = report_.there.rails;
    if (connects) {
      try_moves(ours.front(), theirs.front());
    }
    // Equal numbers go together, because many clusters join those by one switch.
    const std::size_t pairs =
        std::min(ours.size(), theirs.size()) > 1 ? std::max(ours.size(), theirs.size()) - 1 : 0;
    for (std::size_t pair = 0; pair < pairs; ++pair) {
      if (!try_rail(ours[1 + pair % (ours.size() - 1)], theirs[1 + pair % (theirs.size() - 1)])) {
        break;
      }
    }
    return std::move(report_);
  }

 private:
  /// Returns whether the default settings connect. If not, tcp may still carry the requests.
  bool connect_first() {
    try {
      visit_ = std::make_unique<Visit>(report_.address, for_requests_);
      return true;
    } catch (const Error& error) {
      constexpr std::array of_the_fabric{ErrorCode::timed_out, ErrorCode::fabric_failure,
                                         ErrorCode::no_provider, ErrorCode::unreachable,
                                         ErrorCode::out_of_resources};
      if (std::ranges::count(of_the_fabric, error.code()) == 0) {
        throw;
      }
      for_requests_.provider = "tcp";
      try {
        visit_ = std::make_unique<Visit>(report_.address, for_requests_);
      } catch (const Error&) {
        throw error;
      }
      report_.trials.push_back({.outcome = {.failure = error.what()}});
      return false;
    }
  }

  /// The listener starts a new context for each choice of NICs, so it is away for a moment.
  void connect_once_on(const std::string& nic, const ContextOptions& options, Duration patience) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    for (;;) {
      visit_.reset();
      cli::throw_if_interrupted();
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      try {
        visit_ = std::make_unique<Visit>(report_.address, options);
        if (visit_->listeners_nic() == nic) {
          return;
        }
        base::fail(ErrorCode::timed_out, "the listening doctor did not change its NICs");
      } catch (const Error&) {
        if (std::chrono::steady_clock::now() > deadline) {
          throw;
        }
      }
    }
  }

  /// Returns false if the listener is lost.
  bool try_rail(const Rail& ours, const Rail& theirs) {
    const Duration timeout = for_requests_.timeout;
    const auto attempt = [&](const auto& action) {
      try {
        action();
        return true;
      } catch (const Error& error) {
        report_.trials.push_back({ours.nic, theirs.nic, "", "", "", {.failure = error.what()}});
        return false;
      }
    };
    attempt([&] {
      if (!visit_->is_sound()) {
        connect_once_on("", for_requests_, timeout);
      }
      // The listener waits longer than we do, so that a failure to connect keeps its own cause.
      visit_->switch_listener_to(theirs.nic, 2 * timeout);
      connect_once_on(theirs.nic, {.nics = {ours.nic}, .local = false, .timeout = timeout},
                      timeout);
      try_moves(ours, theirs);
    });
    return attempt([&] { connect_once_on("", for_requests_, 3 * timeout); });
  }

  void try_moves(const Rail& ours, const Rail& theirs) {
    for (const std::string& here : {std::string("host"), ours.gpu}) {
      for (const std::string& there : {std::string("host"), theirs.gpu}) {
        for (const Move move : all_moves) {
          const Outcome outcome = visit_->try_move(move, Memory::parse(here), there);
          report_.trials.push_back(
              {ours.nic, theirs.nic, here, there, std::string(to_string(move)), outcome});
          if (!outcome.failure.empty() && !visit_->is_sound()) {
            return;
          }
        }
      }
    }
  }

  PairReport report_;
  ContextOptions for_requests_;
  std::unique_ptr<Visit> visit_;
};

}  // namespace

PairReport check_pair(const std::string& address, Duration timeout) {
  return PairCheck(address, timeout).run();
}

}  // namespace yonder::doctor
