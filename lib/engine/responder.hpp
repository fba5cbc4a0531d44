#pragma once

#include <deque>
#include <vector>

#include "path/table.hpp"

namespace yonder::engine {

/// Runs the owner's halves of a peer's steps on one lane. A bad request fails that step alone.
class Responder {
 public:
  explicit Responder(path::Link& link) : link_(link) {}

  void on_request(wire::Type type, base::Reader& in);
  base::Activity advance();
  /// Throws if the peer sits on a slot while another peer has none.
  void check_leases(base::Time now) const;

  /// Copies are numbered from 0. These return the next number, and that of the oldest one running.
  [[nodiscard]] std::uint64_t copies_started() const { return copies_started_; }
  [[nodiscard]] std::uint64_t copies_finished() const;

  /// Returns whether none of its copies is running any more.
  bool finish_copies();
  /// Drops all requests and leases, once the endpoint has closed and finish_copies() is true.
  void interrupt() noexcept;

 private:
  struct Entry {
    Entry(path::Link& link, std::uint32_t id) : request(link, id) {}

    path::Request request;
    base::Bytes kept;  ///< A copy of the message, made if the request has to wait.
    bool running = false;
    std::optional<std::uint64_t> copy_number;
  };

  /// Returns whether the request has been answered.
  bool advance(Entry& entry, base::Activity& activity);

  path::Link& link_;
  std::deque<Entry> entries_;  ///< Indexed by the step's id.
  std::vector<Entry*> running_;
  std::uint64_t copies_started_ = 0;
};

}  // namespace yonder::engine
