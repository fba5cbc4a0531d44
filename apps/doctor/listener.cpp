#include "doctor/listener.hpp"

#include <algorithm>

#include "base/socket.hpp"
#include "cli/interrupt.hpp"
#include "cli/streams.hpp"
#include "doctor/moves.hpp"
#include "doctor/protocol.hpp"

namespace yonder::doctor {
namespace {

struct NicChoice {
  std::string nic{};  ///< Empty for the NICs that Yonder picks.
  std::chrono::milliseconds patience{};
};

/// The listening side while it keeps to one choice of NICs. Only a context can choose NICs, and
/// each context takes over the port of the last, so that one port is enough behind NAT.
class Listener {
 public:
  Listener(const ContextOptions& options, NicChoice choice, std::optional<Host>& host)
      : choice_(std::move(choice)), host_(host), context_(open(options)) {
    marker_ = context_.expose_all(std::array{RegionSpec{
        std::string(doctor_marker), {}, Access::read, std::string(protocol_tag) + choice_.nic}});
  }

  [[nodiscard]] const std::string& address() const { return context_.address(); }

  /// Answers requests until it is time for another choice, and returns that.
  NicChoice serve() {
    const auto deadline = std::chrono::steady_clock::now() + choice_.patience;
    while (!cli::interrupted()) {
      if (std::optional<Notification> request = context_.receive(std::chrono::milliseconds(10))) {
        answer(*request);
      } else if (visitor_ && !visitor_->connected()) {
        if (!choice_.nic.empty() || !next_.nic.empty()) {
          break;
        }
        visitor_.reset();
        end_trial();
      } else if (!visitor_ && !choice_.nic.empty() && std::chrono::steady_clock::now() > deadline) {
        break;
      }
    }
    return next_;
  }

 private:
  Context open(const ContextOptions& options) {
    if (!choice_.nic.empty()) {
      try {
        ContextOptions on_one_nic = options;
        on_one_nic.nics = {choice_.nic};
        on_one_nic.local = false;
        return Context(on_one_nic);
      } catch (const Error& error) {
        trouble_ = error.what();
      }
    }
    return Context(options);
  }

  void answer(Notification& request) {
    base::Bytes reply;
    base::Writer results(reply);
    const bool is_busy =
        visitor_ && visitor_->connected() && visitor_->identity() != request.sender.identity();
    try {
      if (is_busy || !trouble_.empty()) {
        base::fail(ErrorCode::limit_exceeded, is_busy ? "it is busy with another check" : trouble_);
      }
      base::Bytes message;
      base::require_of_peer(add_part(message, request.message), "it is too long");
      base::Reader arguments(message);
      perform(arguments, results.text(""));
    } catch (const Error& error) {
      reply.clear();
      results.text(error.what());
    }
    try {
      send_message(request.sender, reply);
    } catch (const Error&) {
      request.sender.disconnect();
    }
    if (!is_busy) {
      visitor_ = std::move(request.sender);
    }
  }

  void perform(base::Reader& arguments, base::Writer& results) {
    switch (arguments.get<Request>()) {
      case Request::describe:
        return encode(host(), results);
      case Request::prepare:
        return prepare(arguments);
      case Request::verify:
        arguments.require(memory_.has_value(), "no trial has been prepared");
        results.text(memory_->find_damage());
        return end_trial();
      case Request::switch_nic:
        return plan_switch(arguments);
    }
    arguments.require(false, "this release of 'yonder doctor' does not know the request");
  }

  const Host& host() {
    if (!host_) {
      host_ = describe_this_host();
    }
    return *host_;
  }

  void prepare(base::Reader& arguments) {
    const Memory memory = Memory::parse(arguments.text());
    const auto move = arguments.get<Move>();
    arguments.require(std::ranges::count(all_moves, move) == 1, "the move is unknown");
    end_trial();
    memory_.emplace(context_, memory, Role::owner, move, arguments.get<std::uint64_t>());
    region_ = context_.expose(trial_region, memory_->interior(), Access::read_write);
  }

  void end_trial() {
    region_ = {};
    memory_.reset();
  }

  void plan_switch(base::Reader& arguments) {
    const std::string nic(arguments.text());
    arguments.require(std::ranges::count(host().rails, nic, &Rail::nic) > 0, "the NIC is unknown");
    next_ = {nic, std::chrono::milliseconds(arguments.get<std::uint32_t>())};
  }

  NicChoice choice_;
  NicChoice next_;
  std::optional<Host>& host_;
  std::string trouble_;  ///< Why the chosen NIC cannot be used.
  Context context_;
  std::vector<Region> marker_;
  std::optional<Peer> visitor_;
  std::optional<TrialMemory> memory_;
  Region region_;
};

}  // namespace

void listen_for_visits(const std::string& address, bool insecure) {
  cli::treat_interrupt_as_success();
  base::HostPort place = base::HostPort::parse(address);
  std::optional<Host> host;
  NicChoice choice;
  for (bool is_first = true; !cli::interrupted(); is_first = false) {
    Listener listener({.listen = place.text(), .insecure = insecure}, choice, host);
    if (is_first) {
      place.port = place.port != 0 ? place.port : base::HostPort::parse(listener.address()).port;
      cli::inform("run 'yonder doctor " + listener.address() + "' on the other host\n");
      cli::print("listening on " + listener.address() + "\n");
    }
    choice = listener.serve();
  }
}

}  // namespace yonder::doctor
