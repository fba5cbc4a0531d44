#include "doctor/visit.hpp"

#include <algorithm>

#include "base/random.hpp"
#include "base/text.hpp"
#include "cli/interrupt.hpp"

namespace yonder::doctor {
namespace {

std::string read_marker(const Peer& peer) {
  try {
    return peer.open(doctor_marker).descriptor().metadata;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) {
      throw;
    }
    return "";
  }
}

}  // namespace

Visit::Visit(const std::string& address, const ContextOptions& options)
    : timeout_(options.timeout), context_(options), peer_(context_.connect(address)) {
  const std::string marker = read_marker(peer_);
  if (!marker.starts_with(protocol_tag)) {
    base::fail(ErrorCode::incompatible_peer, base::printable(address),
               marker.empty() ? " is an owner, but no doctor" : " is a doctor of another release",
               "; run this release's 'yonder doctor --listen HOST:PORT' on that host");
  }
  listeners_nic_ = marker.substr(protocol_tag.size());
}

base::Reader Visit::ask(Request request, base::ByteView arguments) {
  base::Bytes message;
  base::Writer(message).put(request).raw(arguments);
  send_message(peer_, message);
  reply_.clear();
  const auto deadline = std::chrono::steady_clock::now() + timeout_;
  for (bool is_whole = false; !is_whole;) {
    cli::throw_if_interrupted();
    if (const auto part = context_.receive(std::chrono::milliseconds(100))) {
      is_whole = add_part(reply_, part->message);
    } else if (!peer_.connected()) {
      base::fail(ErrorCode::disconnected, "the listening doctor went away");
    } else if (std::chrono::steady_clock::now() > deadline) {
      base::fail(ErrorCode::timed_out, "the listening doctor did not answer");
    }
  }
  base::Reader results(reply_);
  if (const std::string_view failure = results.text(); !failure.empty()) {
    base::fail(ErrorCode::system_failure, "the listening doctor says: ", base::printable(failure));
  }
  return results;
}

Host Visit::describe_listener() {
  base::Reader results = ask(Request::describe);
  return decode_host(results);
}

void Visit::switch_listener_to(const std::string& nic, Duration patience) {
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(patience).count();
  base::Bytes arguments;
  base::Writer(arguments).text(nic).count(std::min<std::size_t>(milliseconds, UINT32_MAX));
  ask(Request::switch_nic, arguments);
}

Outcome Visit::try_move(Move move, Memory here, const std::string& there) {
  Outcome outcome;
  try {
    const std::uint64_t seed = base::random_id();
    base::Bytes arguments;
    base::Writer(arguments).text(there).put(move).put(seed);
    ask(Request::prepare, arguments);
    const TrialMemory memory(context_, here, Role::initiator, move, seed);
    const Transfer transfer = memory.start(peer_, peer_.open(trial_region), {.timeout = timeout_});
    transfer.wait();
    outcome.path = transfer.path();

    std::vector<std::string> damage;
    if (const std::string found = memory.find_damage(); !found.empty()) {
      damage.push_back("here, " + found);
    }
    if (const std::string found(ask(Request::verify).text()); !found.empty()) {
      damage.push_back("at the owner, " + found);
    }
    if (!damage.empty()) {
      outcome.failure = "it finished, but with wrong bytes: " + base::join(damage, "; ");
    }
  } catch (const Error& error) {
    outcome.failure = error.what();
    has_hung_ = has_hung_ || error.code() == ErrorCode::timed_out;
  }
  return outcome;
}

}  // namespace yonder::doctor
