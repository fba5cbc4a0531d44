#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/latch.hpp"
#include "base/mutex.hpp"
#include "base/reactor.hpp"
#include "control/lane_map.hpp"
#include "control/node.hpp"
#include "control/terms.hpp"
#include "control/write_permit.hpp"
#include "fabric/rail.hpp"
#include "wire/channel.hpp"

namespace yonder::control {

/// A connection that has passed the handshake, and is to become a lane.
struct LaneSetup {
  unsigned index = 0;
  std::shared_ptr<Terms> terms;
  std::shared_ptr<wire::Channel> channel;
  std::shared_ptr<fabric::Rail> rail;
  base::Bytes invitation;  ///< Only the dialer has this.
  /// Only the acceptor has this. It sends the welcome.
  std::function<void(const base::Bytes& invitation)> welcome;
  /// This is called, on any thread, if the lane ends before it is ready.
  std::function<void(const Error&)> on_failure;
};

/// What the owner's fence needs to know of a peer as a writer. Thread-safe.
class WriterState {
 public:
  void add_writable(const fabric::Range& range) EXCLUDES(mutex_);
  /// Whether the two may have some writable memory in common.
  [[nodiscard]] bool overlaps(const WriterState& other) const;
  [[nodiscard]] bool has_writable() const { return bounds().first < bounds().second; }

  std::atomic<bool> has_asked = false;  ///< It has asked for a permit.
  std::atomic<bool> awaits_permit = false;
  std::atomic<bool> writes_have_ended = false;
  std::atomic<unsigned> endpoints = 0;  ///< How many lanes can still apply its writes.
  std::atomic<unsigned> closing_endpoints = 0;
  std::atomic<base::Time> contested_at{};  ///< When another writer last asked for a permit.

 private:
  using Bounds = std::pair<std::uintptr_t, std::uintptr_t>;
  [[nodiscard]] Bounds bounds() const EXCLUDES(mutex_);

  mutable base::Mutex mutex_;
  Bounds bounds_ GUARDED_BY(mutex_){UINTPTR_MAX, 0};
};

/// The connection with one peer, over all its lanes. The engine derives from it to move the bytes.
/// Thread-safe.
class Session : public std::enable_shared_from_this<Session> {
 public:
  /// `name` is the peer's address, as far as it is known.
  Session(std::shared_ptr<Node> node, std::string name, bool dialer);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session() = default;

  [[nodiscard]] Node& node() const { return *node_; }
  [[nodiscard]] bool is_dialer() const { return dialer_; }
  [[nodiscard]] const std::string& address() const {
    return ready() ? terms_->address_text : name_;
  }
  /// Returns a number for a handle or a call. It never repeats, and is never 0.
  std::uint64_t next_number() { return ++last_number_; }

  /// Whether the first lane has connected. This stays true after the session has closed.
  [[nodiscard]] bool ready() const { return ready_; }
  /// Valid once ready().
  [[nodiscard]] const Terms& terms() const { return *terms_; }
  /// Makes the session ready, or throws if it has closed. `lane` is the first lane's task.
  void establish(const LaneSetup& first, const std::shared_ptr<base::Task>& lane) EXCLUDES(mutex_);
  /// Blocks until the session is ready or closed.
  void await_settled() { settled_.sleep_until(base::Time::max()); }

  [[nodiscard]] bool closed() const { return closed_.is_set(); }
  bool wait_until_closed(base::Time deadline) { return closed_.sleep_until(deadline); }
  /// These two are valid once closed(). cause() is why the session closed, and error() is what its
  /// operations fail with.
  [[nodiscard]] const Error& cause() const { return *cause_; }
  [[nodiscard]] const Error& error() const { return *error_; }
  /// Only the first call has an effect. The lanes close soon afterwards, on their own threads.
  void close(const Error& cause) noexcept;
  /// Like close(), for an error that names the peer already.
  void close_as(const Error& cause, const Error& error) noexcept EXCLUDES(mutex_);

  /// Throws cause() once closed(), which ends the task that calls it.
  void throw_if_closed() const {
    if (closed()) {
      throw Error(cause());
    }
  }

  /// Sends a message on the first lane, once ready(). A failure is left for that lane to find.
  template <typename Message>
  void send(const Message& message) noexcept {
    send_on(*channel_, first_lane_, message);
  }
  template <typename Message>
  void send_on(wire::Channel& channel, const std::weak_ptr<base::Task>& lane,
               const Message& message) noexcept {
    try {
      channel.send(message);
      if (channel.flush()) {
        return;
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
    wake(lane);
  }
  /// Returns the first lane's channel, once ready().
  [[nodiscard]] const wire::Channel& channel() const { return *channel_; }

  /// Has `task` advance when the session becomes ready and when it closes.
  void add_watcher(const std::shared_ptr<base::Task>& task) EXCLUDES(mutex_);
  [[nodiscard]] LaneMap& lanes() { return lanes_; }
  void on_lane_open(unsigned index) noexcept;
  /// Other lanes take its steps, until it is open again.
  void on_lane_down(unsigned index, const base::Reason& why) noexcept;
  void on_lane_failed(unsigned index, const Error& why) noexcept;

  [[nodiscard]] WritePermit& permit() { return permit_; }
  [[nodiscard]] WriterState& writer() { return writer_; }

  virtual void start_lane(LaneSetup setup) = 0;
  /// Ends the operations that are overdue, and returns the time of the next deadline.
  virtual base::Time enforce_deadlines(base::Time now) = 0;
  /// Tells the owner, on the lanes in the mask, that a handle is no longer in use.
  virtual void release_handle(std::uint64_t handle, LaneMask attached) noexcept = 0;
  /// Returns the whole context's metrics, for a peer that asks. This can block.
  [[nodiscard]] virtual std::string metrics() const = 0;

 protected:
  /// The session is about to close, and can still send.
  virtual void on_closing() noexcept = 0;
  virtual void on_closed() noexcept = 0;
  /// A lane has gone down, or has come back.
  virtual void on_lanes_changed() noexcept = 0;

 private:
  static void wake(const std::weak_ptr<base::Task>& task) noexcept;
  void wake_watchers() noexcept EXCLUDES(mutex_);

  const std::shared_ptr<Node> node_;
  const std::string name_;
  const bool dialer_;
  std::atomic<std::uint64_t> last_number_ = 0;
  LaneMap lanes_;
  WritePermit permit_;
  WriterState writer_;

  // These are set once, under the mutex, before the flag that says so.
  std::shared_ptr<Terms> terms_;
  std::shared_ptr<wire::Channel> channel_;
  std::weak_ptr<base::Task> first_lane_;
  std::atomic<bool> ready_ = false;
  std::optional<Error> cause_;
  std::optional<Error> error_;
  base::Latch closed_;
  base::Latch settled_;

  mutable base::Mutex mutex_;
  std::vector<std::weak_ptr<base::Task>> watchers_ GUARDED_BY(mutex_);
};

}  // namespace yonder::control
