#include <algorithm>

#include "base/error.hpp"
#include "peer/handshake.hpp"
#include "peer/link.hpp"
#include "peer/node.hpp"
#include "peer/session.hpp"

namespace yonder::peer {
namespace {

/// The connecting side of the handshake.
class Dialer final : public Task {
 public:
  Dialer(Worker& worker, std::shared_ptr<Session> session, base::Fd socket,
         std::vector<std::string> avoided)
      : worker_(worker),
        session_(std::move(session)),
        handshake_(session_->node(), Role::dialer, std::move(socket)),
        avoided_(std::move(avoided)),
        deadline_(base::after(handshake_.node.settings().timeout)) {
    if (!first_lane()) {
      require_spare_descriptors();
    }
    handshake_.greet();
  }

  [[nodiscard]] const base::Fd& socket() const { return handshake_.channel.socket(); }

  bool on_readable() override {
    handshake_.channel.fill();
    while (const auto message = handshake_.channel.next()) {
      expect(offered_ ? Message::welcome : Message::challenge, *message);
      base::Reader in(message->body);
      if (offered_) {
        take_welcome(in);
        break;
      }
      handshake_.take_greeting(in);
      send_offer();
    }
    return true;
  }

  Activity advance() override {
    if (session_->closed()) {
      throw Error(session_->cause());
    }
    worker_.watch(*this, true, !handshake_.channel.flush());
    return {};
  }

  base::Time on_tick(base::Time now) override {
    worker_.activate(*this);
    if (first_lane()) {
      return base::Time::max();  // Node::connect enforces the caller's deadline.
    }
    if (now >= deadline_) {
      base::fail(ErrorCode::timed_out, "the peer did not answer");
    }
    return deadline_;
  }

  void close(const Error& why) noexcept override {
    worker_.retire(*this);
    handshake_.channel.close(why);
    if (first_lane()) {
      session_->close(why);
    } else if (!session_->closed()) {
      session_->on_lane_failed(worker_.index(), why);
    }
  }

 private:
  [[nodiscard]] bool first_lane() const { return worker_.index() == 0; }

  void send_offer() {
    SessionParameters& parameters = session_->parameters;
    candidates_ = handshake_.node.candidates(handshake_.own_end, worker_.index());
    std::erase_if(candidates_, [&](const fabric::Provider& provider) {
      const std::string& name = provider.offer.name;
      return first_lane() ? std::find(avoided_.begin(), avoided_.end(), name) != avoided_.end()
                          : name != parameters.provider;
    });
    base::Bytes body;
    base::Writer out(body);
    out.put(static_cast<std::uint8_t>(worker_.index())).put(parameters.secret);
    out.text(handshake_.node.providers().restriction()).count(candidates_.size());
    for (const fabric::Provider& provider : candidates_) {
      put_offer(out, provider.offer);
    }
    if (first_lane()) {
      handshake_.prepare_local(parameters);
      PeerInfo::of(handshake_.node, parameters).put(out);
    }
    handshake_.send_proven(handshake_.channel, Message::offer, body);
    offered_ = true;
  }

  void take_welcome(base::Reader& in) {
    handshake_.check_proof(in);
    const std::string_view name = in.text();
    const base::Bytes connect_info = in.copied_blob();
    const auto chosen = std::find_if(candidates_.begin(), candidates_.end(),
                                     [&](const auto& entry) { return entry.offer.name == name; });
    in.require(chosen != candidates_.end(), "it chose a provider that was not offered");
    if (first_lane()) {
      SessionParameters& parameters = session_->parameters;
      parameters.provider = name;
      parameters.secret = in.get<base::Secret>();
      if (base::Reason provider_fallback_reason = get_reason(in, "at the peer, ")) {
        parameters.provider_fallback_reason = std::move(provider_fallback_reason);
      }
      handshake_.agree(parameters, PeerInfo::get(in));
    }
    const auto domain = worker_.domain(*chosen);
    worker_.retire(*this);
    try {
      auto link = std::make_unique<Link>(worker_, session_, std::move(handshake_.channel), domain);
      Link& started = Link::start(std::move(link));
      try {
        started.endpoint().dial(connect_info);
      } catch (...) {
        started.close(base::current_error());
      }
    } catch (...) {
      close(base::current_error());
    }
  }

  Worker& worker_;
  const std::shared_ptr<Session> session_;
  Handshake handshake_;
  const std::vector<std::string> avoided_;
  const base::Time deadline_;
  std::vector<fabric::Provider> candidates_;
  bool offered_ = false;
};

}  // namespace

void start_dialing(Worker& worker, std::shared_ptr<Session> session, base::Fd socket,
                   std::vector<std::string> avoided) {
  auto dialer =
      std::make_unique<Dialer>(worker, std::move(session), std::move(socket), std::move(avoided));
  const base::Fd& watched = dialer->socket();
  worker.adopt(std::move(dialer), watched);
}

}  // namespace yonder::peer
