#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "yonder/error.hpp"
#include "yonder/export.hpp"
#include "yonder/options.hpp"
#include "yonder/path.hpp"

namespace yonder {

enum class Status : std::uint8_t { pending = 0, done = 1, failed = 2 };

/// What the application knows of the kernels that it launches while a stream waits for a transfer.
enum class Kernels : std::uint8_t {
  may_be_new = 0,
  loaded = 1,  ///< Each of them has been launched before.
};

/// Where a transfer's time went, from the call that started it to its end.
struct Times {
  /// The wait for the connection, a stream, registration or other transfers.
  Duration queued{};
  /// From its first bytes on, with its notification.
  Duration moving{};
};

/// A read, write or notification under way. It ends exactly once, and every failure, a bad range
/// included, is reported through it.
///
/// Done means there: after a read, the CPU and kernels on any stream see the bytes; after a write,
/// the owner and other processes do. Once it has ended, in whatever way, the local memory is not
/// touched again. A failed transfer may have moved some of its bytes, but a failed write never
/// undoes one that began later. Transfers are not otherwise ordered among themselves.
class YONDER_API Transfer {
 public:
  /// `error` is null if the transfer succeeded.
  using Callback = std::function<void(const Error* error)>;

  Transfer() noexcept = default;
  Transfer(Transfer&&) noexcept = default;
  Transfer& operator=(Transfer&& other) noexcept;
  /// Cancels a pending transfer and waits for its end, unless it was detached.
  ~Transfer();

  /// Waits for the end, and throws if it failed.
  void wait() const;
  /// The same, but ends the transfer with ErrorCode::timed_out after `timeout`.
  void wait(Duration timeout) const;
  /// Waits at most `patience`, and leaves the transfer running. Failure is returned, not thrown.
  [[nodiscard]] Status wait_for(Duration patience) const;
  /// Makes later work on `stream` wait for the end. A failure releases the stream too, so look at
  /// status() before trusting what that work made of the bytes.
  ///
  /// While a stream waits, the GPU's driver stalls all copies, and so this transfer until it times
  /// out, if the application frees GPU or pinned memory, creates streams, or loads a kernel. By
  /// default a kernel is loaded at its first launch. So unless `kernels` or
  /// CUDA_MODULE_LOADING=EAGER rules that out, this call does the waiting itself and returns false.
  /// It does the same while another stream of that GPU waits, where shm takes GPU memory, and where
  /// the stream might share a hardware queue with Yonder's: see the guide.
  bool wait_in(GpuStream stream, Kernels kernels = Kernels::may_be_new) const;

  [[nodiscard]] Status status() const noexcept;
  /// Returns the error once the status is failed.
  [[nodiscard]] std::optional<Error> error() const;
  /// Returns how the bytes travelled. The answer is complete once the transfer has ended.
  [[nodiscard]] Path path() const;
  /// Both are zero until the transfer has ended, and for a Future.
  [[nodiscard]] Times times() const;

  /// Asks for an early end, and returns at once. The local memory is in use until that end, which
  /// is ErrorCode::cancelled unless the transfer was already finishing.
  void cancel() const;
  /// Sets the one callback. It runs after the end, on the context's callback thread, or right here
  /// if the transfer has ended. It may call Yonder. What it throws is logged and dropped.
  void on_end(Callback callback) const;
  /// Has Context::take_ended give `tag` after the end, for event loops. A transfer takes one tag.
  void report_end(std::uint64_t tag) const;
  /// Lets the transfer run on without this handle, which becomes empty.
  void detach() noexcept;

 private:
  friend struct Internal;
  std::shared_ptr<void> state_;
};

}  // namespace yonder
