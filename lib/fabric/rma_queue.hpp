#pragma once

#include <atomic>
#include <functional>

#include "fabric/rail_state.hpp"
#include "fabric/rma_request.hpp"

namespace yonder::fabric {

/// Posts the requests for one peer, in as many operations as the provider's limits demand.
class RmaQueue final : public Poster {
 public:
  /// If `is_shared`, other queues post on the same endpoint.
  RmaQueue(RailState& rail, bool is_shared, std::function<void(const Error&)> on_broken);

  /// `flush` is the default read of one byte.
  void open(fid_ep& endpoint, fi_addr_t peer, const RmaPiece& flush);
  void post(RmaRequest& request);
  /// Like post() for a request that only flushes, but returns the call into the provider, for a
  /// thread that may block.
  std::function<void()> prepare_probe(RmaRequest& request);
  /// Posts nothing more, and completes no request.
  void stop();
  /// Returns, after stop(), whether all that was posted has ended and no write can still land.
  /// It flushes if need be.
  bool drain();

  [[nodiscard]] bool is_open() const { return endpoint_ != nullptr; }
  [[nodiscard]] bool busy() const { return in_flight_ > 0 || backlog_head_ != nullptr; }
  [[nodiscard]] std::uint64_t completions() const { return completions_; }
  /// Whether operations have yet to complete or fail. Any thread may call this.
  [[nodiscard]] bool has_unfinished() const { return unfinished_ > 0; }
  /// Whether the bytes of some write may be on their way to the peer's memory.
  [[nodiscard]] bool may_still_write() const { return open_writes_ > 0 || has_unflushed_writes_; }

 private:
  struct LastFlush final : RmaRequest {
    void on_complete() override {}
  };

  void on_completion(const PostedOperation& operation) override;
  void on_failure(const PostedOperation& operation,
                  const std::function<std::string()>& cause) override;
  void on_queue_failure(const Error& why) override { on_broken_(why); }
  bool post_backlog() override;

  void enqueue(RmaRequest& request);
  [[nodiscard]] bool has_room() const;
  /// Returns false if the provider has not taken it.
  bool try_post(RmaRequest& request, const RmaPiece& piece, bool write, bool more);
  [[nodiscard]] ssize_t call_provider(const RmaPiece& piece, bool write, bool more,
                                      PostedOperation& operation) const;
  [[nodiscard]] RmaPiece flush_of(const RmaRequest& request) const;
  void count_posted(RmaRequest& request, bool write, PostedOperation& operation);
  void add_unfinished(int operations);

  RailState& rail_;
  const std::function<void(const Error&)> on_broken_;
  const std::uint64_t max_message_;
  const std::size_t max_in_flight_;
  /// How many operations the peers of this rail can have in flight together.
  const std::size_t capacity_;
  fid_ep* endpoint_ = nullptr;
  fi_addr_t peer_ = 0;
  RmaPiece flush_;
  LastFlush last_flush_;

  std::size_t in_flight_ = 0;  ///< This includes operations that have failed.
  std::atomic<int> unfinished_ = 0;
  std::size_t open_writes_ = 0;  ///< This includes writes that have failed.
  std::uint64_t completions_ = 0;
  RmaRequest* backlog_head_ = nullptr;
  RmaRequest* backlog_tail_ = nullptr;
  bool has_unflushed_writes_ = false;
  bool listed_as_backlogged_ = false;
  bool stopped_ = false;
};

}  // namespace yonder::fabric
