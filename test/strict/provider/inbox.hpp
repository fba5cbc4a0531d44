#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "operation.hpp"
#include "region_table.hpp"

namespace strict {

struct Message {
  std::vector<std::byte> bytes;
  std::optional<std::uint64_t> data;
};

/// An endpoint's posted receives, and the messages that came before them.
class Inbox : Pinned {
 public:
  explicit Inbox(Endpoint& endpoint) : endpoint_(&endpoint) {}
  ~Inbox();

  [[nodiscard]] std::size_t posted() const { return receives_.size(); }
  void post(Buffer buffer, const Completion& completion);
  void deliver(Message message);

  /// Completes a peer's write that carried CQ data.
  Verdict announce_write(std::size_t size, std::uint64_t data);

  bool cancel(const void* context);

 private:
  struct Receive {
    Buffer buffer;
    Completion completion;
  };

  void match();

  Endpoint* endpoint_;
  std::deque<Receive> receives_;
  std::deque<Message> unexpected_;
};

}  // namespace strict
