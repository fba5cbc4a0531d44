#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "base/bytes.hpp"
#include "base/fd.hpp"
#include "base/mutex.hpp"
#include "base/process.hpp"
#include "memory/capacity.hpp"

// Memory that other processes of this user can map: ranges of one anonymous file.
namespace yonder::memory {

/// A range of an arena's file, in this process or another.
struct Extent {
  std::shared_ptr<const base::Fd> file;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

/// A shared mapping of an extent. It does not keep the descriptor open.
class FileMapping {
 public:
  FileMapping(const Extent& extent, int protection);
  FileMapping(const FileMapping&) = delete;
  FileMapping& operator=(const FileMapping&) = delete;
  ~FileMapping();

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  /// Stops sharing the pages. They become copy-on-write pages of `extent`, or zeros if that is
  /// null. The change is one step, so no access can fault.
  void make_private(const Extent* extent, int protection) noexcept;

 private:
  std::byte* data_ = nullptr;
  std::uint64_t size_;
};

/// Allocates extents from one file. The file only grows, so no mapping of it can fault. Offsets are
/// never reused, so a stale handle reads zeros and not a later allocation.
class Arena {
 public:
  explicit Arena(std::string name) : name_(std::move(name)) {}

  Extent carve(std::uint64_t size);
  /// Opens the extent that another process's ArenaBlock::handle() names. `handle` is untrusted.
  [[nodiscard]] Extent open(base::ByteView handle, bool writable = false) const;

 private:
  std::string name_;
  base::Mutex mutex_;
  std::shared_ptr<const base::Fd> file_ GUARDED_BY(mutex_);
  std::uint64_t end_ GUARDED_BY(mutex_) = 0;
};

/// Owns the pages of an extent of this process's arena.
class ArenaBlock {
 public:
  ArenaBlock(Arena& arena, std::uint64_t size) : reservation_(size), extent_(arena.carve(size)) {}
  ArenaBlock(const ArenaBlock&) = delete;
  ArenaBlock& operator=(const ArenaBlock&) = delete;
  ~ArenaBlock();

  [[nodiscard]] const Extent& extent() const { return extent_; }
  [[nodiscard]] base::Bytes handle() const;

 private:
  base::ForkDetector fork_detector_;
  MemoryReservation reservation_;
  Extent extent_;
};

}  // namespace yonder::memory
