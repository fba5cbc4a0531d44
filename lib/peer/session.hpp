#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/latch.hpp"
#include "base/random.hpp"
#include "base/socket.hpp"
#include "peer/atomic.hpp"
#include "peer/local_peer.hpp"
#include "peer/remote.hpp"
#include "peer/traffic.hpp"

namespace yonder::peer {

class Node;
struct Call;

/// What the first lane's handshake agreed on. It does not change once the session is ready.
struct SessionParameters {
  base::Secret secret{};  ///< Further lanes present this to join the session.
  std::string provider;
  unsigned lanes = 1;
  std::uint64_t slot_size = 0;
  /// Why a better provider, which both sides have, is not in use.
  base::Reason provider_fallback_reason;

  std::optional<ControlPage> control_page;
  std::optional<LocalPeer> local_peer;
  /// Why there is no local path although both sides are on one host and want it.
  base::Reason no_local_reason;
  /// Why the peer cannot copy from this process's own host memory.
  base::Reason no_peer_read_reason;
};

/// The connection with one peer, over all its lanes. Thread-safe.
class Session : public std::enable_shared_from_this<Session> {
 public:
  Session(std::shared_ptr<Node> node, const base::Address& peer, bool dialer);
  ~Session();

  [[nodiscard]] Node& node() const { return *node_; }
  [[nodiscard]] const std::string& address() const { return address_text_; }
  [[nodiscard]] bool is_dialer() const { return dialer_; }
  [[nodiscard]] SessionTraffic& traffic() const { return *traffic_; }
  /// Returns null if the session has no local path.
  [[nodiscard]] const LocalPeer* local_peer() const {
    return parameters.local_peer ? &*parameters.local_peer : nullptr;
  }
  /// Returns a number for a handle or a call. It never repeats, and is never 0.
  std::uint64_t next_number() { return ++last_number_; }

  /// Waits until the session is ready or closed. Returns false if the deadline comes first.
  bool wait_until_settled(base::Time deadline);
  [[nodiscard]] bool closed() const { return closed_.is_set(); }
  bool wait_until_closed(base::Time deadline) { return closed_.sleep_until(deadline); }
  /// These two are valid once closed(). cause() is why the session closed, and error() is what its
  /// calls and transfers fail with.
  [[nodiscard]] const Error& cause() const { return *cause_; }
  [[nodiscard]] const Error& error() const { return *error_; }
  /// Only the first call has an effect. The links close soon afterwards, on their own threads.
  void close(const Error& cause) noexcept;  // NOLINT(bugprone-exception-escape)

  /// Opens the regions. Each result keeps a copy of `self`, and so keeps the connection open.
  static std::vector<std::shared_ptr<Remote>> open(const std::shared_ptr<Session>& self,
                                                   std::vector<Descriptor> wanted);
  std::vector<Descriptor> list();
  /// Returns the old value.
  std::uint64_t apply(const Remote& remote, const Atomic& atomic);

  /// Starts the other lanes, once. They join transfers as they get ready.
  void open_lanes();
  /// Makes all lanes but the first look for work.
  void activate_other_lanes();
  [[nodiscard]] unsigned ready_lanes() const { return ready_lanes_; }
  /// Returns why there are fewer lanes than agreed, or null.
  [[nodiscard]] base::Reason lane_failure() const;
  /// Returns the registrar of the first lane's endpoint.
  [[nodiscard]] const std::shared_ptr<fabric::Registrar>& registrar() const { return registrar_; }

  /// Runs `action` under the lane's lock, and advances the link. Returns false if there is no link.
  bool with_link(unsigned lane, const std::function<void(Link&)>& action);
  /// Runs `action` later, on the lane's own thread, if the lane has a link then.
  void post_to_link(unsigned lane, std::function<void(Link&)> action) noexcept;

  // Links call the following functions while they hold their worker's lock.
  [[nodiscard]] Link* link(unsigned lane) const { return links_.at(lane); }
  void set_link(unsigned lane, Link* link);
  void on_link_ready(Link& link);
  /// If the session has closed, waits until a local peer no longer reads the sources of our writes.
  void await_peers_copies() const;
  void on_lane_failed(unsigned lane, const Error& why) noexcept;
  void put_local_path_result(base::Writer& out) const;
  void take_local_path_result(base::Reader& in);

  SessionParameters parameters;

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
  base::Reason lane_failure_;
  base::Latch settled_;
  base::Latch closed_;
};

}  // namespace yonder::peer
