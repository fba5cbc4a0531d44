#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/event.hpp"
#include "base/random.hpp"
#include "base/socket.hpp"
#include "peer/atomic.hpp"
#include "peer/neighbour.hpp"
#include "peer/remote.hpp"
#include "peer/traffic.hpp"

namespace yonder::peer {

class Node;
struct Call;

/// What the first lane's handshake settled. It does not change once the session is ready.
struct Terms {
  base::Secret secret{};  ///< Lets further lanes join.
  std::string provider;
  unsigned lanes = 1;
  std::uint64_t slot_size = 0;
  base::Reason detour;  ///< Why a better provider, which both sides have, is not in use.

  std::optional<Beacon> beacon;
  std::optional<Neighbour> neighbour;
  /// Why there is no local path although both sides are on one host and want it.
  base::Reason local_obstacle;
  /// Why the peer cannot copy from this process's own host memory.
  base::Reason peer_read_obstacle;
};

/// The relation with one peer, over all its lanes. Thread-safe.
class Session : public std::enable_shared_from_this<Session> {
 public:
  Session(std::shared_ptr<Node> node, const base::Address& peer, bool dialer);
  ~Session();

  [[nodiscard]] Node& node() const { return *node_; }
  [[nodiscard]] const std::string& address() const { return address_text_; }
  [[nodiscard]] bool is_dialer() const { return dialer_; }
  [[nodiscard]] SessionTraffic& traffic() const { return *traffic_; }
  /// Null without the local path.
  [[nodiscard]] const Neighbour* neighbour() const {
    return terms.neighbour ? &*terms.neighbour : nullptr;
  }
  /// Never repeats, and is never 0.
  std::uint64_t next_number() { return ++last_number_; }

  /// Returns whether it got ready or closed by then.
  bool wait_until_settled(base::Time deadline);
  [[nodiscard]] bool closed() const { return closed_.is_set(); }
  bool wait_until_closed(base::Time deadline) { return closed_.sleep_until(deadline); }
  /// Once closed(): why, and what its calls and transfers fail with.
  [[nodiscard]] const Error& cause() const { return *cause_; }
  [[nodiscard]] const Error& error() const { return *error_; }
  /// The first cause counts. The links follow on their own threads.
  void close(const Error& cause) noexcept;  // NOLINT(bugprone-exception-escape)

  /// `self` is the reference that the results are to keep.
  static std::vector<std::shared_ptr<Remote>> open(const std::shared_ptr<Session>& self,
                                                   std::vector<Descriptor> wanted);
  std::vector<Descriptor> list();
  /// Returns the old value.
  std::uint64_t apply(const Remote& remote, const Atomic& atomic);

  /// Starts the other lanes, once. They join transfers as they get ready.
  void open_lanes();
  /// Has all lanes but the first look for work.
  void poke_other_lanes();
  [[nodiscard]] unsigned ready_lanes() const { return ready_lanes_; }
  /// Why there are fewer lanes than agreed.
  [[nodiscard]] base::Reason lane_obstacle() const;
  /// The first lane's.
  [[nodiscard]] const std::shared_ptr<fabric::Registrar>& registrar() const { return registrar_; }

  /// Runs `action` under the lane's lock, and advances the link. Returns false if there is none.
  bool with_link(unsigned lane, const std::function<void(Link&)>& action);
  /// The same, later, on the lane's own thread.
  void post_to_link(unsigned lane, std::function<void(Link&)> action) noexcept;

  // For the links, under their lane's lock.
  [[nodiscard]] Link* link(unsigned lane) const { return links_.at(lane); }
  void set_link(unsigned lane, Link* link);
  void on_link_ready(Link& link);
  /// Once closed(): returns when a local peer no longer reads the sources of this side's writes.
  void await_peers_copies() const;
  void on_lane_failed(unsigned lane, const Error& why) noexcept;
  void put_local_verdict(base::Writer& out) const;
  void take_local_verdict(base::Reader& in);

  Terms terms;

 private:
  void ask(const std::shared_ptr<Call>& call, base::Time deadline,
           const std::function<void(Link&)>& question);

  const std::shared_ptr<Node> node_;
  const base::Address address_;
  const std::string address_text_;
  const bool dialer_;
  std::unique_ptr<SessionTraffic> traffic_;
  std::shared_ptr<fabric::Registrar> registrar_;

  std::array<Link*, limit::lanes> links_{};
  std::atomic<std::uint32_t> linked_lanes_ = 0;
  std::atomic<unsigned> ready_lanes_ = 0;
  std::atomic<bool> lanes_opened_ = false;
  std::atomic<std::uint64_t> last_number_ = 0;

  mutable std::mutex mutex_;
  bool was_ready_ = false;
  base::Time closed_at_;
  std::optional<Error> cause_;
  std::optional<Error> error_;
  base::Reason lane_obstacle_;
  base::Event settled_;
  base::Event closed_;
};

}  // namespace yonder::peer
