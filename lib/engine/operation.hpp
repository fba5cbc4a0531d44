#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/latch.hpp"
#include "yonder/transfer.hpp"

namespace yonder::engine {

/// The connection that an operation belongs to.
class Origin {
 public:
  virtual ~Origin() = default;

  [[nodiscard]] virtual const std::string& peer_address() const = 0;
  [[nodiscard]] virtual bool is_inherited() const = 0;
  /// Throws in a forked child.
  virtual void require_own_process() const = 0;
  /// Returns whether the latch was set by the deadline. The caller may run a worker meanwhile.
  virtual bool wait(base::Latch& latch, base::Time deadline) = 0;
  /// Call this before an operation that is running gets a callback.
  virtual void prepare_callbacks() = 0;
  virtual void queue_callback(std::function<void()> call) = 0;
  virtual void queue_tag(std::uint64_t tag) = 0;
  virtual void log_error(const std::string& line) const = 0;
  virtual void count_error(const Error& error) = 0;
};

/// What a transfer, a connect, an open, a list and an atomic have in common: each ends exactly
/// once, by its deadline. Thread-safe.
class Operation : public std::enable_shared_from_this<Operation> {
 public:
  /// Keeps operations until it has ended them.
  class Runner {
   public:
    virtual ~Runner() = default;
    /// Makes the operation end with this error, unless it is too late for that.
    virtual void abort(Operation& operation, const Error& why) = 0;
  };

  Operation(std::shared_ptr<Origin> own_origin, Runner& runner)
      : origin(std::move(own_origin)), runner_(runner) {}
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  [[nodiscard]] bool has_ended() const { return ended_.is_set(); }
  /// Returns has_ended().
  bool wait_until(base::Time deadline);
  void abort(const Error& why);
  /// The callback runs on the callback thread, or here if the operation has ended.
  void set_callback(Transfer::Callback callback);
  void set_tag(std::uint64_t tag);
  [[nodiscard]] virtual Error timeout_error(Duration allowed) const = 0;

  /// Its runner calls this once, after setting `error`, and without holding a lock.
  void end() noexcept;

  const std::shared_ptr<Origin> origin;
  const base::Time started = base::Clock::now();
  Duration timeout{};
  /// Only the runner uses this before the end.
  std::optional<Error> error;

 private:
  enum Attachment : std::uint8_t { callback_bit = 1, tag_bit = 2 };

  /// Throws if the operation has had one of that kind before.
  void reserve(Attachment kind, const char* otherwise);
  /// Returns true if the operation has ended, so that the caller has to deliver the attachment.
  bool attach(Attachment kind);
  void run_callback() noexcept;

  Runner& runner_;
  base::Latch ended_;
  std::atomic<std::uint8_t> reserved_ = 0;
  std::atomic<std::uint8_t> undelivered_ = 0;
  std::uint64_t tag_ = 0;
  Transfer::Callback callback_;
};

}  // namespace yonder::engine
