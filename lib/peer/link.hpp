#pragma once

#include <memory>
#include <optional>

#include "fabric/endpoint.hpp"
#include "peer/channel.hpp"
#include "peer/export_table.hpp"
#include "peer/import_table.hpp"
#include "peer/traffic.hpp"
#include "peer/worker.hpp"

namespace yonder::peer {

class Node;

/// One lane to a peer that has passed the handshake: a control connection and a fabric endpoint.
class Link final : public Task, private fabric::Endpoint::Observer {
 public:
  Link(Worker& worker, std::shared_ptr<Session> session, Channel channel,
       std::shared_ptr<fabric::Domain> domain);
  ~Link() override;

  /// Hands a new link to its worker and its session.
  static Link& start(std::unique_ptr<Link> link);

  [[nodiscard]] Worker& worker() const { return worker_; }
  [[nodiscard]] unsigned lane() const { return worker_.index(); }
  [[nodiscard]] Session& session() const { return *session_; }
  [[nodiscard]] Node& node() const;
  [[nodiscard]] bool ready() const { return traffic_ != nullptr; }
  [[nodiscard]] const fabric::Offer& provider() const { return domain_->provider().offer; }
  [[nodiscard]] fabric::Endpoint& endpoint() { return *endpoint_; }
  [[nodiscard]] fabric::Registrar& registrar() const { return *endpoint_->registrar(); }
  [[nodiscard]] Channel& channel() { return channel_; }
  [[nodiscard]] ExportTable& exports() { return exports_; }
  [[nodiscard]] ImportTable& imports() { return imports_; }
  [[nodiscard]] LinkTraffic& traffic() { return *traffic_; }

  /// Queues a message, which leaves when the link next advances.
  base::Writer send(Message type);
  void post(fabric::RmaRequest& request);

  bool on_readable() override;
  Activity advance() override;
  base::Time on_tick(base::Time now) override;
  /// Ends the whole session, unless this is an extra lane that never got ready.
  void close(const Error& why) noexcept override;

 private:
  void on_endpoint_up() override;
  void on_endpoint_usable() override;
  void on_endpoint_broken(const Error& error) override;

  /// Handles the messages received so far. Returns whether any was more than housekeeping.
  bool take_messages();
  void dispatch(Message type, base::Reader& in);
  void ring_doorbell();
  base::Time check_liveness(base::Time now);

  Worker& worker_;
  const std::shared_ptr<Session> session_;
  Channel channel_;
  const std::shared_ptr<fabric::Domain> domain_;
  std::optional<fabric::Endpoint> endpoint_;
  ExportTable exports_{*this};
  ImportTable imports_{*this};
  std::unique_ptr<LinkTraffic> traffic_;

  const base::Time setup_deadline_;
  bool has_peer_info_ = false;
  bool usable_ = false;
  std::optional<Error> fabric_failure_;

  bool peer_needs_doorbell_ = false;
  base::Time next_doorbell_{};
  base::Time last_heard_;
  std::optional<base::Time> pinged_;
};

}  // namespace yonder::peer
