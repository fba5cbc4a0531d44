#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "base/fd.hpp"
#include "base/reason.hpp"
#include "memory/device.hpp"
#include "wire/handshake.hpp"

namespace yonder::control {

/// Returns a name for this host that is the same for all processes under one running kernel.
const std::string& host_identity();

/// State that one end publishes to the other. It stays readable after the connection has closed.
struct ControlFlags {
  std::atomic<std::uint32_t> cut_off;
  /// How many copies from or to the other end's memory are under way.
  std::atomic<std::uint32_t> copies;
};

/// What follows the flags in a page, with the feature `local_stores`.
struct StoreFlags {
  /// The source of this end's store into the other end's memory. The system call reads it from
  /// here, and the other end empties it on cutting this one off. So a writer that is frozen
  /// between its last check and that call writes nothing when it wakes.
  iovec source;
  /// The other end leaves a number here, to recognise this process's memory by.
  std::uint64_t mark;
};

/// A shared page whose name is derived from one end of one connection. Only that end's process can
/// have a file of that name open, so it proves the process id that the local path will trust. It
/// also holds that end's ControlFlags.
///
/// A peer in another PID namespace cannot reach that page. It finds a twin in a directory that both
/// share, which proves the host and the user, but no process id.
class ControlPage {
 public:
  struct EndCopy {
    void operator()(ControlFlags* flags) const {
      --flags->copies;
      if (twin != nullptr) {
        --twin->copies;
      }
    }

    ControlFlags* twin;
  };
  using CopyGuard = std::unique_ptr<ControlFlags, EndCopy>;

  /// There is no twin if `directory` is empty.
  ControlPage(const std::string& name, const std::string& directory);

  [[nodiscard]] wire::PageAddress address() const;
  /// Call this once the peer has mapped the page.
  void close_descriptor();
  void signal_cut_off();
  /// Counts a copy as under way while the guard lives. Call it before LocalPeer::has_cut_us_off(),
  /// so that the peer either sees the copy or is seen to have disconnected.
  [[nodiscard]] CopyGuard signal_copy() const;
  [[nodiscard]] StoreFlags& store_flags() const;

 private:
  base::Fd fd_;
  std::shared_ptr<ControlFlags> flags_;
  std::shared_ptr<ControlFlags> twin_;
  std::shared_ptr<void> twin_name_;  ///< The twin's file is unlinked when this goes.
};

/// A peer process that is proven to run on this host, as this user.
class LocalPeer {
 public:
  /// Throws, with the reason, unless that process has a ControlPage called `name`. If the
  /// process is in another PID namespace, that takes a twin in `directory`.
  LocalPeer(const wire::PageAddress& address, const std::string& name,
            const std::string& directory);

  /// If this is false, the peer's host memory is out of reach, and only GPU memory can be shared.
  [[nodiscard]] bool shares_pid_namespace() const { return pid_ != 0; }
  [[nodiscard]] bool is_this_process() const;
  /// If this is false after a copy, the peer's memory was still valid during it.
  [[nodiscard]] bool has_cut_us_off() const {
#ifndef __SANITIZE_THREAD__  // ThreadSanitizer does not support fences.
    std::atomic_thread_fence(std::memory_order_acquire);
#endif
    return flags_->cut_off != 0;
  }
  /// Whether the peer is copying from this process. ControlPage::signal_cut_off() keeps it from
  /// starting more copies.
  [[nodiscard]] bool is_copying() const { return flags_->copies != 0; }
  /// Lets kernels on the device's kind of GPU see has_cut_us_off(), if possible. This can block.
  void pin_flags(memory::Device& device) const;
  /// Returns the word that those kernels look at, or null if it is not pinned.
  [[nodiscard]] const std::atomic<std::uint32_t>* pinned_cut_off(Memory::Kind kind) const;

  /// Returns why the system forbids read(), or null if it works.
  [[nodiscard]] const base::Reason& no_read_reason() const { return no_read_reason_; }
  /// Copies from the peer's host memory. Returns 0 or an errno.
  [[nodiscard]] int read(std::span<const iovec> to, std::span<const iovec> from,
                         std::uint64_t total) const;
  /// Like read(), for one range. It is quicker for a small one, and its first call can block.
  [[nodiscard]] bool load(std::byte* to, std::uint64_t address, std::uint64_t size) const;

  /// Takes this process's one turn to store into the peer's memory, if it is free.
  [[nodiscard]] bool begin_store() const { return !memory_->is_storing.exchange(true); }
  void end_store() const { memory_->is_storing = false; }
  [[nodiscard]] bool is_storing() const { return memory_->is_storing; }
  /// Copies `from` into the peer's host memory, unless the peer has cut this process off. `own` is
  /// this process's page.
  [[nodiscard]] bool store(const ControlPage& own, ConstSpan from, std::uint64_t address) const;
  /// Keeps the peer's store from writing, if it has yet to enter the kernel.
  void withdraw_store() const;

 private:
  struct Pins;
  struct MemoryFile {
    std::once_flag tried;
    base::Fd fd;
    std::atomic<bool> is_storing = false;
  };

  /// Returns a descriptor of the peer's /proc/PID/mem, or -1.
  [[nodiscard]] int memory_file() const;

  pid_t pid_ = 0;  ///< This stays 0 across PID namespaces, where the number means another process.
  std::shared_ptr<ControlFlags> flags_;
  std::uint64_t page_address_ = 0;  ///< Where the peer has its page.
  std::shared_ptr<Pins> pins_;
  std::shared_ptr<MemoryFile> memory_ = std::make_shared<MemoryFile>();
  base::Reason no_read_reason_;
};

}  // namespace yonder::control
