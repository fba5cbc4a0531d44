#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <thread>

#include "support/block.hpp"
#include "support/layout.hpp"
#include "support/outcome.hpp"

// Transfers that run back to back until something happens to them, and the checks at both ends.
namespace yonder::test {

/// What both ends know of a stream. Its pieces and bytes follow from the seed.
struct Flow {
  std::uint64_t seed = 0;
  std::uint64_t size = 0;  ///< A batch moves about as much.
  bool write = false;
  bool batch = false;
  bool polled = false;  ///< By status(), which leaves all the work to the library's threads.
  Memory remote{};
  Memory local{};
  Origin remote_origin = Origin::buffer;
  Origin local_origin = Origin::buffer;

  [[nodiscard]] std::string name() const { return std::to_string(seed); }
  [[nodiscard]] std::string describe() const;
};

/// The owner's end.
class Target {
 public:
  Target(const Context& context, const Flow& flow);

  /// Closes the region, and at once reuses its memory for poison.
  void close();

  /// How much is known of the written range, as it was when the region closed.
  enum class Known : std::uint8_t { exactly, old_or_new, nothing };
  /// kSame if it held what `writes` whole writes left, and the poison is untouched.
  [[nodiscard]] std::string verdict(Known known, std::uint64_t writes) const;

 private:
  Flow flow_;
  Layout layout_;
  Block block_;
  Region region_;
  Bytes at_close_;
};

/// The initiator's end: a thread that repeats the transfer until one fails, or it is told to stop.
/// It checks each read, and poisons the local memory as soon as its last transfer has ended.
class Stream {
 public:
  /// Returns once a first transfer has ended.
  Stream(const Context& context, const Peer& peer, const Flow& flow);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  enum class Order : std::uint8_t { run, finish, cancel, expire };
  /// Only the first order counts. `cancel` and `expire` give up if a few transfers outrun them.
  void give(Order order);
  /// Waits for the thread, and gives the end of its last transfer.
  Outcome join();

  // These need join() first.
  [[nodiscard]] std::uint64_t successes() const { return successes_; }
  /// kSame if no byte was wrong or late, and each transfer's callback has run once.
  [[nodiscard]] std::string verdict() const;

 private:
  void run(const std::function<Transfer(const TransferOptions&)>& start);
  void await(const Transfer& transfer, Duration head_start) const;

  Flow flow_;
  Layout layout_;
  Block block_;
  std::atomic<Order> order_ = Order::run;
  std::atomic<bool> warm_ = false;
  std::shared_ptr<std::atomic<std::uint64_t>> callbacks_;
  std::uint64_t started_ = 0;
  std::uint64_t successes_ = 0;
  Outcome outcome_;
  std::string wrong_bytes_ = kSame;
  std::thread thread_;
};

}  // namespace yonder::test
