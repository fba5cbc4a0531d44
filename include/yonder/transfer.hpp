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

/// Whether a transfer is still running, has succeeded or has failed.
enum class Status : std::uint8_t { pending = 0, done = 1, failed = 2 };

/// What the application promises Transfer::wait_in about the kernels that it launches while the
/// stream waits.
enum class Kernels : std::uint8_t {
  may_be_new = 0,  ///< A kernel may be launched for the first time.
  loaded = 1,      ///< Each kernel has been launched before.
};

/// Where a transfer's time went, from the call that started it to its end.
struct Times {
  /// The time before the first bytes moved. The transfer waited for the connection, a stream,
  /// registration or other transfers.
  Duration queued{};
  /// The time from the first bytes to the end, including that of any notification.
  Duration moving{};
};

/// A read, write or notification that runs in the background. It ends exactly once, as done or as
/// failed. Every failure, even a bad range, is reported through this handle, and is not thrown by
/// the call that starts the transfer.
///
/// Once a read is done, the processor and kernels on any stream see its bytes. Once a write is
/// done, the owner and all other processes see its bytes. Once a transfer has ended, in whatever
/// way, Yonder does not touch its local memory again.
///
/// A failed transfer may have moved some of its bytes, but a failed write never undoes a write that
/// began later. Apart from that, transfers take effect in no fixed order. docs/failures.md has the
/// limits of these promises.
class YONDER_API Transfer {
 public:
  /// The function that on_end() takes. `error` is null if the transfer succeeded.
  using Callback = std::function<void(const Error* error)>;

  Transfer() noexcept = default;
  Transfer(Transfer&&) noexcept = default;
  /// Ends this handle's transfer as the destructor does, and takes over that of `other`.
  Transfer& operator=(Transfer&& other) noexcept;
  /// Cancels the transfer if it is pending, and waits for its end. Use detach() to avoid that.
  ~Transfer();

  /// Waits until the transfer has ended, and throws its Error if it failed.
  void wait() const;
  /// Like wait(), but makes the transfer fail with ErrorCode::timed_out if it is still pending
  /// after `timeout`.
  void wait(Duration timeout) const;
  /// Waits at most `patience` for the end, and returns the status. A pending transfer runs on, and
  /// a failure is not thrown.
  [[nodiscard]] Status wait_for(Duration patience) const;
  /// Makes later work in a GPU stream wait until the transfer has ended, without blocking the
  /// caller if that is safe. Returns false if it blocked the caller until the end instead. A
  /// failure releases the stream too, so check status() before you trust the results of that work.
  ///
  /// While a stream waits, do not free GPU or pinned memory, create a stream or load a kernel. The
  /// GPU's driver would stall all copies, and so this transfer, until the transfer times out.
  ///
  /// The call blocks the caller in these cases:
  /// - A kernel might be loaded, which by default happens at its first launch. Rule that out with
  ///   Kernels::loaded or with CUDA_MODULE_LOADING=EAGER.
  /// - Another stream of that GPU is waiting already.
  /// - The provider is shm, and takes GPU memory.
  /// - The stream might share a hardware queue with Yonder's streams. docs/guide.md says when.
  bool wait_in(GpuStream stream, Kernels kernels = Kernels::may_be_new) const;

  /// Returns the status at this moment, without waiting.
  [[nodiscard]] Status status() const noexcept;
  /// Returns the transfer's error, or nothing if the transfer is pending or done.
  [[nodiscard]] std::optional<Error> error() const;
  /// Returns how the bytes travelled. The answer is complete once the transfer has ended.
  [[nodiscard]] Path path() const;
  /// Returns how long the transfer waited and moved. Both times are zero until the transfer has
  /// ended, and always for a Future.
  [[nodiscard]] Times times() const;

  /// Asks the transfer to end early, and returns at once. The local memory stays in use until the
  /// transfer has ended. It fails with ErrorCode::cancelled, unless it was already finishing.
  void cancel() const;
  /// Has `callback` called once the transfer has ended. A transfer takes only one callback. It runs
  /// on the context's callback thread, or inside this call if the transfer has ended already. The
  /// callback may call Yonder. An exception that it throws is logged and dropped.
  void on_end(Callback callback) const;
  /// Makes Context::take_ended return `tag` once the transfer has ended, so that an event loop can
  /// watch many transfers. A transfer takes only one tag.
  void report_end(std::uint64_t tag) const;
  /// Lets the transfer run on without this handle, which becomes empty. The local memory must still
  /// stay allocated until the transfer has ended.
  void detach() noexcept;

 private:
  friend struct Internal;
  std::shared_ptr<void> state_;
};

}  // namespace yonder
