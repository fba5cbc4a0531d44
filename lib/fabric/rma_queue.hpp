#pragma once

#include <atomic>
#include <functional>

#include "fabric/rail_state.hpp"
#include "fabric/rma_request.hpp"

namespace yonder::fabric {

/// Posts one endpoint's requests, in as many operations as the provider's limits demand.
class RmaQueue final : public Poster {
 public:
  /// Where a completion does not prove that a write was delivered, the writer then reads a byte.
  struct FlushRead {
    std::byte* local = nullptr;
    void* local_descriptor = nullptr;
    std::uint64_t remote_address = 0;
    std::uint64_t remote_key = 0;
  };

  RmaQueue(RailState& rail, std::function<void(const Error&)> on_broken);

  void open(fid_ep& endpoint, fi_addr_t peer, const FlushRead& flush);
  void post(RmaRequest& request);
  /// Posts only the flushing read, which checks the connection.
  void probe(RmaRequest& request);
  /// Like probe(), but returns the call into the provider, for a thread that may block.
  std::function<void()> prepare_probe(RmaRequest& request);
  /// Posts nothing more, and completes no request.
  void stop() { stopped_ = true; }

  [[nodiscard]] bool busy() const { return in_flight_ > 0 || backlog_head_ != nullptr; }
  /// Whether operations have yet to complete or fail. Any thread may call this.
  [[nodiscard]] bool has_unfinished() const { return unfinished_ > 0; }

 private:
  void on_completion(void* finished) override;
  void on_failure(void* request, int error) override;
  bool post_backlog() override;

  void enqueue(RmaRequest& request);
  [[nodiscard]] ssize_t post_part(const RmaRequest& request, std::uint64_t size,
                                  PostedOperation& operation) const;
  void count_posted(RmaRequest& request, PostedOperation& operation);
  void add_unfinished(int operations);

  RailState& rail_;
  const std::function<void(const Error&)> on_broken_;
  const std::uint64_t max_message_;
  const std::size_t max_in_flight_;
  fid_ep* endpoint_ = nullptr;
  fi_addr_t peer_ = 0;
  FlushRead flush_;

  std::size_t in_flight_ = 0;  ///< This includes operations that have failed.
  std::atomic<int> unfinished_ = 0;
  RmaRequest* backlog_head_ = nullptr;
  RmaRequest* backlog_tail_ = nullptr;
  bool listed_as_backlogged_ = false;
  bool stopped_ = false;
};

}  // namespace yonder::fabric
