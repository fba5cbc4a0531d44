#pragma once

#include <deque>
#include <vector>

#include "link.hpp"
#include "operation.hpp"
#include "region_table.hpp"

namespace strict {

/// The half of a connection that carries the program's own operations.
class Initiator {
 public:
  explicit Initiator(Endpoint& endpoint) : endpoint_(&endpoint) {}

  void post(Operation operation) { unsent_.push_back(std::move(operation)); }
  bool fill(Frame& frame);
  /// Returns false to end the connection.
  bool receive(Frame& reply);
  [[nodiscard]] bool is_idle() const { return unsent_.empty() && unanswered_.empty(); }
  void fail_all(int error);
  /// Ends every operation without a completion.
  void discard_all();

 private:
  Endpoint* endpoint_;
  std::deque<Operation> unsent_;
  std::deque<Operation> unanswered_;
};

/// The half of a connection that serves the peer's operations.
class Target : Pinned {
 public:
  explicit Target(Endpoint& endpoint) : endpoint_(&endpoint) {}
  ~Target();

  void receive(Frame& request);
  bool fill(Frame& frame);

 private:
  struct Reply {
    Verdict verdict;
    Buffer buffer;
    std::size_t sent = 0;
  };

  void look_up(const FrameHeader& request);
  void write(Frame& request);
  void finish(const Frame& request);

  Endpoint* endpoint_;
  Reply current_;
  std::vector<std::byte> message_;
  std::deque<Reply> replies_;
};

/// All traffic between one endpoint and one peer over one link.
class Connection final : public Link {
 public:
  Connection(Endpoint& endpoint, fi_info& tcp_info);
  ~Connection() override { initiator_.discard_all(); }

  void post(Operation operation);
  /// Ends the connection once its operations have completed.
  void finish();

 private:
  bool fill(Frame& frame) override;
  bool receive(Frame& frame) override;
  void on_broken(int error) override { initiator_.fail_all(error); }
  [[nodiscard]] bool awaits_replies() const override { return !initiator_.is_idle(); }

  Initiator initiator_;
  Target target_;
  bool reply_next_ = false;
  bool finishing_ = false;
};

}  // namespace strict
