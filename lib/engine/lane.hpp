#pragma once

#include <memory>
#include <optional>

#include "control/grants.hpp"
#include "engine/initiator.hpp"
#include "engine/port_probe.hpp"
#include "engine/resources.hpp"
#include "engine/responder.hpp"
#include "engine/session_lead.hpp"
#include "engine/stall_watch.hpp"

namespace yonder::engine {

/// What a session's lanes share. Thread-safe.
class LaneGroup {
 public:
  virtual ~LaneGroup() = default;

  virtual void on_lane_ready(unsigned index, const std::shared_ptr<base::Task>& lane,
                             Worker& worker, std::shared_ptr<fabric::Registrar> registrar) = 0;
  /// Starts to open each wanted lane that nobody has asked for before.
  virtual void open_lanes(control::LaneMask wanted) = 0;
  virtual void wake_first_lane() = 0;
  virtual void prepare(path::TransferState& job) = 0;

  std::array<path::StagingPool::Account, 2> accounts{
      path::StagingPool::Account(path::Side::initiator),
      path::StagingPool::Account(path::Side::owner)};
  /// How many lanes have interrupted writes, and wait for the owner to close its endpoint.
  std::atomic<unsigned> unconfirmed_lanes = 0;
};

/// One of a session's parallel connections: a control channel, and an endpoint on some rail.
///
/// The channel lasts as long as the session. The endpoint is replaced when posted operations have
/// to be stopped, or have failed: each side sends `reset` and closes its endpoint, the two connect
/// again, and the steps that were interrupted are posted again. In a session with several NICs, a
/// lane that fails is down: other lanes take its steps, and it keeps trying to connect.
class Lane final : public base::Task, private fabric::Endpoint::Observer {
 public:
  struct Surroundings {
    Resources& resources;
    Worker& worker;
    std::shared_ptr<control::Session> session;
    LaneGroup& group;
    Scheduler& scheduler;
    Calls& calls;
  };

  /// Call this in the worker's loop.
  static void start(const Surroundings& surroundings, control::LaneSetup setup) noexcept;

  Lane(const Surroundings& surroundings, control::LaneSetup setup);

  /// Tells the owner that the handle is no longer in use. Call it in the worker's loop.
  void detach(std::uint64_t handle) noexcept;

 private:
  enum class Phase : std::uint8_t {
    connecting,
    open,
    draining,  ///< The endpoint is closing, and copies are finishing.
    closed,    ///< It has no endpoint, and waits to connect again or to retire.
  };

  /// How far the two sides have come in closing their endpoints.
  struct Parting {
    bool has_sent_drained = false;
    bool peer_has_drained = false;
    bool peer_has_closed = false;
  };

  /// What exists once the lane has been open, or has failed, for the first time.
  struct Traffic {
    Traffic(Lane& lane, const control::Terms& terms);

    std::shared_ptr<control::Grants> grants;
    control::Imports imports;
    path::Link link;
    Initiator initiator;
    Responder responder;
    std::optional<SessionLead> lead;
  };

  bool on_readable() override;
  void catch_up() override;
  base::Activity advance() override;
  base::Time on_tick(base::Time now) override;
  /// Ends the whole session, unless the lane never got ready.
  void fail(const Error& why) noexcept override;

  void run_blocking(const void* strand, std::function<void()> work, Continuation then) override;
  void on_invitation(const base::Bytes& invitation) override;
  void on_endpoint_up(const fabric::Endpoint::Contact& own) override;
  void on_endpoint_usable() override;
  void on_endpoint_broken(const Error& error) override;
  void on_endpoint_replaced() override { activate(); }

  [[nodiscard]] const control::Terms& terms() const {
    return setup_.terms ? *setup_.terms : session_->terms();
  }
  [[nodiscard]] const fabric::Offer& provider() const { return terms().group.offer(); }
  void connect();
  /// Returns the time of the next check.
  base::Time check_connecting(base::Time now);
  void begin_traffic();
  void become_open();
  base::Activity run_traffic();
  void release_revoked();

  // These are in lane_messages.cpp.
  /// Handles the messages received so far. Returns whether any was more than housekeeping.
  bool take_messages();
  [[nodiscard]] bool must_wait(wire::Type next) const;
  void dispatch(wire::Type type, base::Reader& in);
  void dispatch_traffic(wire::Type type, base::Reader& in);
  void on_goodbye(const wire::Goodbye& goodbye);
  void on_ready(base::Reader& in);
  void on_want_lanes(const wire::WantLanes& wanted);

  // These are in lane_recovery.cpp.
  [[nodiscard]] bool can_reset() const;
  /// Whether the first connection has got far enough that both sides understand a reset.
  [[nodiscard]] bool can_speak_of_reset() const;
  /// Whether the session can go on without it.
  [[nodiscard]] bool may_go_down() const;
  void note_down(const std::string& why);
  void go_down(const std::string& why);
  void watch_for_stall();
  void on_fabric_failure();
  /// Stops operations that the peer has left hanging.
  void break_off();
  void reset(bool on_purpose);
  void on_reset(const wire::Reset& theirs);
  void set_unconfirmed(bool unconfirmed);
  void close_endpoint();
  void listen_while_ending() noexcept;
  /// Leaves a shared endpoint if both sides have drained it, and otherwise has it replaced.
  void part_from_peer();
  /// Returns whether the endpoint has closed, and nothing touches a region or a transfer's memory.
  bool drain();
  void advance_closed();
  bool may_connect_again();

  Resources& resources_;
  Worker& worker_;
  const std::shared_ptr<control::Session> session_;
  LaneGroup& group_;
  Scheduler& scheduler_;
  Calls& calls_;
  control::LaneSetup setup_;
  wire::Channel& channel_;
  std::unique_ptr<fabric::Endpoint> endpoint_;
  /// Questions are answered with its registrar until the next endpoint is up.
  std::unique_ptr<fabric::Endpoint> former_endpoint_;
  std::optional<Traffic> traffic_;

  Phase phase_ = Phase::closed;
  bool ending_ = false;
  wire::Goodbye goodbye_;
  /// When connecting last got further.
  base::Time connecting_since_;
  base::Time closing_since_;
  base::Time reconnect_at_;
  unsigned failed_attempts_ = 0;
  std::optional<PortProbe> port_probe_;
  StallWatch stall_watch_;
  Parting parting_;
  base::Time release_writes_at_;
  bool has_peer_contact_ = false;
  bool usable_ = false;
  bool has_sent_verdict_ = false;
  bool has_taken_verdict_ = false;
  bool has_been_reset_ = false;
  std::optional<Error> fabric_failure_;

  /// From this side's reset until the peer's, whatever the peer sends for steps is out of date.
  bool awaits_reset_ = false;
  /// The endpoint has failed, and no step has succeeded since.
  bool is_suspect_ = false;
  bool unconfirmed_ = false;

  bool peer_needs_doorbell_ = false;
  base::Time next_doorbell_{};
};

}  // namespace yonder::engine
