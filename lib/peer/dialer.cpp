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
        talk_(session_->node(), Role::dialer, std::move(socket)),
        avoided_(std::move(avoided)),
        deadline_(base::after(talk_.node.settings().timeout)) {
    if (!first_lane()) {
      require_spare_descriptors();
    }
    talk_.greet();
  }

  [[nodiscard]] const base::Fd& socket() const { return talk_.channel.socket(); }

  bool on_readable() override {
    talk_.channel.fill();
    while (const auto message = talk_.channel.next()) {
      expect(offered_ ? Message::welcome : Message::challenge, *message);
      base::Reader in(message->body);
      if (offered_) {
        take_welcome(in);
        break;
      }
      talk_.take_greeting(in);
      send_offer();
    }
    return true;
  }

  Activity advance() override {
    if (session_->closed()) {
      throw Error(session_->cause());
    }
    worker_.watch(*this, true, !talk_.channel.flush());
    return {};
  }

  base::Time on_tick(base::Time now) override {
    worker_.activate(*this);
    if (first_lane()) {
      return base::Time::max();  // Node::connect keeps the caller's deadline.
    }
    if (now >= deadline_) {
      base::fail(ErrorCode::timed_out, "the peer did not answer");
    }
    return deadline_;
  }

  void close(const Error& why) noexcept override {
    worker_.retire(*this);
    talk_.channel.close(why);
    if (first_lane()) {
      session_->close(why);
    } else if (!session_->closed()) {
      session_->on_lane_failed(worker_.index(), why);
    }
  }

 private:
  [[nodiscard]] bool first_lane() const { return worker_.index() == 0; }

  void send_offer() {
    Terms& terms = session_->terms;
    candidates_ = talk_.node.candidates(talk_.own_end, worker_.index());
    std::erase_if(candidates_, [&](const fabric::Provider& provider) {
      const std::string& name = provider.offer.name;
      return first_lane() ? std::find(avoided_.begin(), avoided_.end(), name) != avoided_.end()
                          : name != terms.provider;
    });
    base::Bytes body;
    base::Writer out(body);
    out.put(static_cast<std::uint8_t>(worker_.index())).put(terms.secret);
    out.text(talk_.node.providers().restriction()).count(candidates_.size());
    for (const fabric::Provider& provider : candidates_) {
      put_offer(out, provider.offer);
    }
    if (first_lane()) {
      talk_.prepare_local(terms);
      Profile::of(talk_.node, terms).put(out);
    }
    talk_.send_proven(talk_.channel, Message::offer, body);
    offered_ = true;
  }

  void take_welcome(base::Reader& in) {
    talk_.check_proof(in);
    const std::string_view name = in.text();
    const base::Bytes invitation = in.copied_blob();
    const auto chosen = std::find_if(candidates_.begin(), candidates_.end(),
                                     [&](const auto& entry) { return entry.offer.name == name; });
    in.require(chosen != candidates_.end(), "it chose a provider that was not offered");
    if (first_lane()) {
      Terms& terms = session_->terms;
      terms.provider = name;
      terms.secret = in.get<base::Secret>();
      if (base::Reason detour = get_reason(in, "at the peer, ")) {
        terms.detour = std::move(detour);
      }
      talk_.agree(terms, Profile::get(in));
    }
    const auto domain = worker_.domain(*chosen);
    worker_.retire(*this);
    try {
      auto link = std::make_unique<Link>(worker_, session_, std::move(talk_.channel), domain);
      Link& started = Link::start(std::move(link));
      try {
        started.endpoint().dial(invitation);
      } catch (...) {
        started.close(base::current_error());
      }
    } catch (...) {
      close(base::current_error());
    }
  }

  Worker& worker_;
  const std::shared_ptr<Session> session_;
  Negotiation talk_;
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
